"""Settings that arrive through argparse or the environment: a default that the user may override."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.flow.arguments import Call
from torchlint.flow.entry_points.parameters import overridable
from torchlint.flow.events import Site
from torchlint.flow.library import External
from torchlint.flow.logic import ALWAYS, Atom, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, NONE, TRUE, UNKNOWN, Const, Definite, Obj, Supply, Value, is_none
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.facts import TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.flow.values.text import Prefixed
from torchlint.library import ranks
from torchlint.library.events import OptionDeclared
from torchlint.library.roles import IS_NAMESPACE
from torchlint.library.world import State, models, world
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source

LOCAL_RANK_FLAGS = ("--local_rank", "--local-rank")

_FLAG_DEFAULTS = {"store_true": FALSE, "store_false": TRUE}
_SAME_PARSER = ("add_argument_group", "add_mutually_exclusive_group", "add_subparsers", "add_parser")
_MAX_CHOICES = 4


def declare_option(m: Machine, call: Call) -> list[str]:
    """Announces an `add_argument` call on any receiver, and returns its flags."""
    flags = [flag for value in call.positional if isinstance(flag := m.constant(value), str)]
    default = m.narrow(call.argument(None, "default"))
    is_optional = m.constant(call.argument(None, "required", default=FALSE)) is False
    takes_a_value = m.constant(call.argument(None, "action", default=Const("store"))) == "store"
    may_stay_none = is_optional and takes_a_value and (default is ABSENT or is_none(default))
    m.emit(OptionDeclared(m.scene(call.site), flags, may_stay_none))
    return flags


class _Parser(Obj):
    """Its cells are the options, by `dest`. Groups and subcommands are the same object."""

    __slots__ = ()

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "add_argument":
            self._add(m, declare_option(m, call), call)
        elif name == "set_defaults":
            for key in list(self.cells) if call.unseen_keywords else call.keywords:
                m.write(self, key, Symbol())
        elif name in _SAME_PARSER:
            is_one_required = (
                name == "add_mutually_exclusive_group" and m.truth(call.argument(0, "required", FALSE)) == ALWAYS
            )
            return UNKNOWN if is_one_required else self
        elif name in ("error", "exit"):
            m.abort()
        elif name in ("parse_args", "parse_known_args"):
            namespace = Symbol()
            IS_NAMESPACE.learn(namespace)
            if call.argument(1, "namespace") is ABSENT:
                given = _given_flags(m, call.argument(0, "args"))
                namespace.cells.update({key: value for key, value in self.cells.items() if not given})
            return namespace if name == "parse_args" else Seq(m, "tuple", [namespace, UNKNOWN])
        return UNKNOWN

    def _add(self, m: Machine, flags: list[str], call: Call) -> None:
        if not flags:
            return
        flag = next((flag for flag in flags if flag.startswith("--")), flags[0])
        dest = m.constant(call.argument(None, "dest", default=Const(flag.lstrip("-").replace("-", "_"))))
        if isinstance(dest, str):
            m.overwrite(self, dest, Symbol() if dest in self.cells else m.identified(_option(m, flag, call)))

    def forget(self, m: Machine) -> None:
        self.forget_placeholders(m)


def _given_flags(m: Machine, arguments: Value) -> bool:
    """Whether the code passes its own command line, which may override any default."""
    is_given = isinstance(arguments, Seq) and bool(arguments.elements(m).items)
    return is_given or _sets_its_own_argv(m.source)


@per_source
def _sets_its_own_argv(source: Source) -> bool:
    return "argv" in source.mentions() and any(map(_changes_argv, source.module.walk()))


def _changes_argv(node: tree.Node) -> bool:
    match node:
        case tree.Assign([target, *_]) | tree.AugAssign(target):
            return any(isinstance(each, tree.Attribute) and each.name == "argv" for each in target.walk())
        case tree.Call(tree.Attribute(tree.Attribute(_, "argv"), "append" | "extend" | "insert")):
            return True
    return False


def _option(m: Machine, flag: str, call: Call) -> Value:
    action = m.constant(call.argument(None, "action", default=Const("store")))
    if action not in ("store", *_FLAG_DEFAULTS) or "nargs" in call.keywords:
        return UNKNOWN
    default = call.argument(None, "default", default=_FLAG_DEFAULTS.get(str(action), NONE))
    if action != "store":
        return m.either(m.logic.atom(Atom.USUAL), default, Const(action == "store_true", call.site))
    converter = call.argument(None, "type", default=External("builtins.str"))
    given = Symbol()
    if isinstance(converter, External) and converter.name in ("builtins.str", "builtins.int", "builtins.float"):
        given.excluded = (None,)
        TYPE.learn(given, converter.name)
    override = _one_of(m, call.argument(None, "choices"), default, call.site) or given
    if not flag.startswith("-") or m.constant(call.argument(None, "required", default=FALSE)) is not False:
        return _one_of(m, call.argument(None, "choices"), NONE, call.site) or given

    def mark(value: Value) -> Value:
        if _is_text(value) and TYPE.of(given) != "builtins.str":
            return UNKNOWN  # argparse converts a string default
        if not isinstance(value, Const):
            return UNKNOWN if isinstance(value, External) else value
        supply = Supply.LAUNCHER if flag in LOCAL_RANK_FLAGS else Supply.DEFAULT
        return value.supplied(supply, f"`{flag}` defaults to {value.value!r}", call.site)

    return overridable(m, m.replace(default, mark), given, override)


def _is_text(value: Value) -> bool:
    if isinstance(value, Const):
        return isinstance(value.value, str)
    return isinstance(value, Prefixed) or (TYPE.of(value) == "builtins.str")


def _one_of(m: Machine, choices: Value, default: Value, site: Site) -> Value | None:
    items, exact = choices.elements(m) if isinstance(choices, Seq) else ((), False)
    others = [each for each in items if not (isinstance(each, Const) and m.constant(default) == each.value)]
    if not exact or not 0 < len(others) <= _MAX_CHOICES or not all(isinstance(each, Const) for each in others):
        return None
    result = others[-1]
    for each in reversed(others[:-1]):
        result = m.either(m.logic.atom(Atom.USUAL), each, result)
    return result


@models("argparse.ArgumentParser")
def _parser(m: Machine, call: Call) -> Value:
    return UNKNOWN if "argument_default" in call.keywords else _Parser(m.path)


class Environment(Definite):
    """`os.environ`. A variable is usually unset, and is the same at every read."""

    __slots__ = ()

    def _variable(self, m: Machine, name: Value) -> tuple[Guard, Symbol] | None:
        """When the variable is unset, and its value when it isn't."""
        key, variables = m.constant(name), world(m).environment
        if not isinstance(key, str) or f"%env {key}" in m.source.document.text:
            return None
        if key not in variables:
            text = ranks.RankText(m, key, m.statement) if key in ranks.VARIABLES else Symbol()
            text.excluded = (None,)
            TYPE.learn(text, "builtins.str")
            others = [variables[each][0] for each in ranks.VARIABLES if key in ranks.VARIABLES and each in variables]
            variables[key] = others[0] if others else m.logic.atom(Atom.USUAL), text
        unset, text = variables[key]
        return m.logic.both(unset, -m.truth(world(m).cells.get(("set", key), FALSE))), text

    def contains(self, m: Machine, value: Value) -> Guard:
        variable = self._variable(m, value)
        return -variable[0] if variable else m.logic.atom()

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        variable = self._variable(m, key)
        if m.constant(key) in ranks.VARIABLES and State.BACKEND not in world(m).cells:
            m.write(world(m), State.BACKEND, Const(None))  # only a launcher sets it, so there will be a group
        return variable[1] if variable else UNKNOWN

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        cell = ("set", m.constant(key))
        world(m).cells.setdefault(cell, FALSE)
        m.write(world(m), cell, TRUE)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        key = call.argument(0, "key")
        if name == "setdefault":
            self.set_item(m, key, UNKNOWN)
        variable = self._variable(m, key)
        if name != "get" or variable is None:
            return UNKNOWN
        default = call.argument(1, "default", default=NONE)
        if isinstance(default, Const):
            why = f"gives {default.value!r} when `{m.constant(key)}` is not set"
            default = default.supplied(Supply.OUTSIDE, why, call.site)
        return m.either(variable[0], default, variable[1])


@models("os.getenv")
def _getenv(m: Machine, call: Call) -> Value:
    return Environment().call_method(m, "get", call)


def ignores_local_rank(source: Source, imported: Sequence[Source]) -> bool:
    """Whether the file is a program, and neither it nor a file that it uses ever reads the option."""
    return "__main__" in source.mentions() and not any("local_rank" in each.mentions() for each in (source, *imported))


@per_source
def supplies_local_rank(source: Source) -> bool:
    """Whether a file reads the launcher's variable, or gives the option its value in another statement."""
    if any(not store.is_on_self for store in source.module.attribute_stores.get("local_rank", ())):
        return True
    for node in source.module.walk():
        match node:
            case tree.Constant(str(text)) if text.isidentifier() and text.endswith(("LOCAL_RANK", "_LOCALID")):
                subscript = source.parents[node]
                assignment = source.parents[subscript]
                if not (isinstance(assignment, tree.Assign) and subscript in assignment.targets):
                    return True
            case tree.Alias("get_local_rank") | tree.Attribute(_, "get_local_rank"):
                return True
            case tree.Call(tree.Attribute(_, "set_defaults"), arguments):
                if any(argument.keyword == "local_rank" for argument in arguments):
                    return True
    return False

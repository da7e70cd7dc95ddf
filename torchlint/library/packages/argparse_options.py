"""Settings that arrive through argparse: a default that the user may override."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.entry_points.parameters import overridable
from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, Atom
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, NONE, TRUE, UNKNOWN, Const, Obj, Supply, Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.external import External
from torchlint.flow.values.facts import TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.flow.values.text import Prefixed
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import publish
from torchlint.library.events import Called
from torchlint.library.facts.roles import IS_NAMESPACE
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code

LOCAL_RANK_FLAGS = ("--local_rank", "--local-rank")
_FLAG_DEFAULTS = {"store_true": FALSE, "store_false": TRUE}
_SAME_PARSER = ("add_argument_group", "add_mutually_exclusive_group", "add_subparsers", "add_parser")
_MAX_CHOICES = 4


def flags_of(m: Machine, call: Call) -> list[str]:
    """Of an `add_argument` call."""
    return [flag for value in call.positional if isinstance(flag := m.constant(value), str)]


class _Parser(Obj):
    """Its cells are the options, by `dest`. Groups and subcommands are the same object."""

    __slots__ = ()

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "add_argument":
            publish(m, Called(name, call, self))
            self._add(m, flags_of(m, call), call)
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
        dest = m.constant(call.named("dest", Const(flag.lstrip("-").replace("-", "_"))))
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
    return Code.of(source).refers_to("sys.argv") and any(map(_changes_argv, source.module.walk()))


def _changes_argv(node: tree.Node) -> bool:
    match node:
        case tree.Assign([target, *_]) | tree.AugAssign(target):
            return any(isinstance(each, tree.Attribute) and each.name == "argv" for each in target.walk())
        case tree.Call(tree.Attribute(tree.Attribute(_, "argv"), "append" | "extend" | "insert")):
            return True
    return False


def _option(m: Machine, flag: str, call: Call) -> Value:
    action = m.constant(call.named("action", Const("store")))
    if action not in ("store", *_FLAG_DEFAULTS) or "nargs" in call.keywords:
        return UNKNOWN
    default = call.named("default", _FLAG_DEFAULTS.get(str(action), NONE))
    if action != "store":
        return m.either(m.logic.atom(Atom.USUAL), default, Const(action == "store_true", call.site))
    converter = call.named("type", External("builtins.str"))
    given = Symbol()
    if isinstance(converter, External) and converter.name in ("builtins.str", "builtins.int", "builtins.float"):
        given.excluded = (None,)
        TYPE.learn(given, converter.name)
    override = _one_of(m, call.named("choices"), default, call.site) or given
    if not flag.startswith("-") or m.constant(call.named("required", FALSE)) is not False:
        return _one_of(m, call.named("choices"), NONE, call.site) or given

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


def _parser(m: Machine, call: Call) -> Value:
    return UNKNOWN if "argument_default" in call.keywords else _Parser(m.path)


def register(registry: Registry) -> None:
    registry.function(_parser, "argparse.ArgumentParser")

"""Settings that a dataclass or a function declares, and that HfArgumentParser, tyro, Fire or click fills in."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.entry_points.parameters import overridable
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, NONE, UNKNOWN, Const, Definite, Supply, Value
from torchlint.flow.values.classes import Class
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.packages.argparse_options import LOCAL_RANK_FLAGS
from torchlint.source import tree


def _setting(m: Machine, name: str, default: Value) -> Value:
    if not isinstance(default, Const):
        return Symbol()
    given = Symbol()
    given.excluded = (None,)
    supply = Supply.LAUNCHER if f"--{name}" in LOCAL_RANK_FLAGS else Supply.DEFAULT  # each setting is a flag
    return overridable(m, default.supplied(supply, default.why), given, given)


def _filled_in(m: Machine, cls: Value) -> Value:
    settings = Symbol()
    settings.excluded = (None,)
    if isinstance(cls, Class) and not cls.inherits_unseen_code(m):
        finisher = cls.find(m, "__post_init__")
        for name, default in cls.fields(m).items():
            if not (isinstance(finisher, Function) and finisher.code.accesses_own(name)):
                settings.cells[name] = _setting(m, name, default)
    return settings


class _DataclassParser(Definite):
    __slots__ = ("classes",)

    def __init__(self, classes: list[Value]) -> None:
        self.classes = classes

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name != "parse_args_into_dataclasses" or call.argument(0, "args", NONE) is not NONE:
            return UNKNOWN
        rest = [UNKNOWN] if "return_remaining_strings" in call.keywords else []
        return Seq(m, "tuple", [*(_filled_in(m, cls) for cls in self.classes), *rest])


def _parser(m: Machine, call: Call) -> Value:
    given = m.narrow(call.argument(0, "dataclass_types"))
    classes, exact = elements_of(m, given) if isinstance(given, Seq) else ([given], isinstance(given, Class))
    return _DataclassParser(list(classes)) if exact else UNKNOWN


def _command(m: Machine, call: Call) -> Value:
    target = m.narrow(call.argument(0))
    if isinstance(target, Class) and len(call.values()) == 1 and target.fields(m):
        return _filled_in(m, target)
    if not isinstance(target, Function) or len(call.values()) > 1:
        return UNKNOWN.call(m, call)
    defaults = target.defaults(m)
    named = [each.name for each in target.syntax.parameters if each.kind in ("positional", "keyword")]
    keywords = {name: _setting(m, name, defaults.get(name, UNKNOWN)) for name in named}
    return target.call(m, Call(call.site, [], keywords, unseen_keywords=[UNKNOWN], is_written=False))


def click_default(m: Machine, function: Function, name: str) -> Value | None:
    for decorator, node in zip(function.decorators(m), function.syntax.decorators, strict=False):
        if decorator != "click.option" or not isinstance(node, tree.Call):
            continue
        written = {each.keyword or i: each.value for i, each in enumerate(node.arguments)}
        flags = [
            each.value for key, each in written.items() if isinstance(key, int) and isinstance(each, tree.Constant)
        ]
        if [f"--{name}"] != [
            str(flag).replace("-", "_").replace("__", "--", 1) for flag in flags if len(str(flag)) > 2
        ]:
            continue
        if not written.keys() - range(len(flags)) <= {"default", "is_flag", "help", "show_default", "type", "metavar"}:
            return None
        default = written.get("default")
        if default is None or isinstance(default, tree.Constant):
            value = default.value if default else FALSE.value if "is_flag" in written else None
            return Const(value, function.site.at(node), Supply.DEFAULT, f"`{flags[0]}` defaults to {value!r}")
    return None


def register(registry: Registry) -> None:
    registry.function(_parser, "transformers.HfArgumentParser")
    registry.function(_command, "tyro.cli", "fire.Fire")

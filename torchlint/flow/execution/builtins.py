"""Python's builtins, and the few standard functions that only pass values along."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from itertools import chain, repeat
from typing import TYPE_CHECKING

from torchlint.flow.arguments import Call
from torchlint.flow.logic import NEVER, Guard, Logic
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Supply, Value, absent_key, certainty, is_none
from torchlint.flow.values.classes import Class, Instance, Super
from torchlint.flow.values.containers import Container, Seq, elements_of, exhaust
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.external import External
from torchlint.flow.values.facts import AS_INT, AS_TEXT, MADE_BY, MINIMUM, TYPE
from torchlint.flow.values.functions import Partial
from torchlint.flow.values.symbols import Symbol
from torchlint.flow.values.text import join

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine

NAMES = frozenset(vars(builtins)) | {"exit", "quit", "display", "get_ipython"}


def _isinstance(m: Machine, call: Call) -> Value:
    return m.boolean(m.when(call.argument(0), lambda value: _is_of_kind(m, value, call.argument(1))))


def _is_of_kind(m: Machine, value: Value, kind: Value) -> Guard:
    if isinstance(kind, Seq):
        return m.logic.any_of(*(_is_of_kind(m, value, each) for each in kind.elements(m).items))
    if isinstance(kind, External):
        return value.is_instance(m, kind.name)
    if isinstance(kind, Class) and isinstance(value, Instance) and value.cls:
        return certainty(kind in value.cls.ancestry(m))
    if isinstance(kind, Class) and isinstance(value, Symbol):
        return value.ask(m, "is instance", kind)
    return NEVER if is_none(value) else m.logic.atom()


def _type(m: Machine, call: Call) -> Value:
    def of(value: Value) -> Value:
        if isinstance(value, Const | Container):
            return External(f"builtins.{value.kind if isinstance(value, Container) else type(value.value).__name__}")
        return value.type_of(m)

    return m.replace(call.argument(0), of)


def _hasattr(m: Machine, call: Call) -> Value:
    name = m.constant(call.argument(1))
    if not isinstance(name, str):
        return UNKNOWN
    return m.boolean(m.when(call.argument(0), lambda value: value.has_attribute(m, name)))


def _getattr(m: Machine, call: Call) -> Value:
    owner, name, default = call.argument(0), m.constant(call.argument(1)), call.argument(2)
    if not isinstance(name, str):
        m.escape(owner)
        return UNKNOWN
    if default is ABSENT:
        return m.attribute(owner, name)
    if is_none(default):
        default = absent_key(Const(name), call.site, Supply.OUTSIDE)
    return m.either(m.when(owner, lambda value: value.has_attribute(m, name)), m.attribute(owner, name), default)


def _setattr(m: Machine, call: Call) -> Value:
    name, value = m.constant(call.argument(1)), call.argument(2, default=UNKNOWN)
    for guard, owner in m.alternatives(call.argument(0)):
        with m.assuming(guard):
            if isinstance(name, str):
                owner.set_attribute(m, name, m.identified(value))
            else:
                m.escape(owner, value)
                _forget_attributes(m, owner)
    return UNKNOWN


def _forget_attributes(m: Machine, owner: Value) -> None:
    """After `__init__`, a name that isn't known may be that of any data that a plain object has."""
    is_building = m.frame.function is not None and m.frame.function.syntax.name == "__init__"
    if type(owner) is Instance and not is_building:
        for name, old in list(owner.cells.items()):
            if isinstance(name, str) and not isinstance(old, Instance):
                m.write(owner, name, Symbol())


def _super(m: Machine, call: Call) -> Value:
    function = m.frame.function
    if function is None or function.owner is None or not function.syntax.parameters:
        return UNKNOWN
    receiver, after = m.frame.scope.cell(function.syntax.parameters[0].name), call.argument(0)
    if not isinstance(receiver, Instance | Class):
        return UNKNOWN
    return Super(receiver, after if isinstance(after, Class) else function.owner)


def _collect(kind: str, keeps_order: bool = True) -> Callable[[Machine, Call], Value]:
    def collect(m: Machine, call: Call) -> Value:
        if not call.values():
            return Seq(m, kind, [])
        items, exact = elements_of(m, call.argument(0))
        if kind != "iterator":
            exhaust(m, call.argument(0), call.site)
        return Seq(m, kind, items, exact and keeps_order)

    return collect


def _filter(m: Machine, call: Call) -> Value:
    return Seq(m, "iterator", elements_of(m, call.argument(1)).items, exact=False)


def _chain(m: Machine, call: Call) -> Value:
    chained = Seq(m, "iterator", [], exact=not call.unseen_positional)
    for iterable in call.positional:
        chained.extend(m, elements_of(m, iterable))
    return chained


def _counter(start: Value) -> list[Value]:
    """A count's first value and a later one, so that `if i == 0` takes the right branch on the first pass."""
    first = start.value if isinstance(start, Const) else None
    if type(first) is not int:
        return [UNKNOWN]
    later = Symbol()
    later.excluded = (None,)
    TYPE.learn(later, "builtins.int")
    MINIMUM.learn(later, first + 1)
    return [start, later]


def _range(m: Machine, call: Call) -> Value:
    if len(call.values()) == 1 and m.constant(call.argument(0)) == 1:
        return Seq(m, "tuple", [Const(0)])
    start = call.argument(0) if len(call.values()) == 2 else Const(0) if len(call.values()) == 1 else UNKNOWN
    return Seq(m, "range", _counter(start), exact=False)


def _every(combine: Callable[..., Guard]) -> Callable[[Machine, Call], Value]:
    def test(m: Machine, call: Call) -> Value:
        items, exact = elements_of(m, call.argument(0))
        return m.boolean(combine(m.logic, *map(m.truth, items))) if exact else UNKNOWN

    return test


def attributes_as_dict(m: Machine, owner: Value) -> Value:
    """`vars(owner)`. Writes through it aren't followed, so the owner escapes."""
    cells = owner.cells if isinstance(owner, Symbol) else {}
    view = Dict(m, {key: value for key, value in cells.items() if isinstance(key, str)}, is_open=True)
    m.escape(owner)
    return view


def _enumerate(m: Machine, call: Call) -> Value:
    items, exact = elements_of(m, call.argument(0, "iterable"))
    counts = _counter(call.argument(1, "start", default=Const(0)))
    if exact or len(items) > 1:
        numbered = zip(chain(counts[:1], repeat(counts[-1])), items, strict=False)
        return Seq(m, "iterator", [Seq(m, "tuple", pair) for pair in numbered], exact)
    return Seq(m, "range", [Seq(m, "tuple", [count, *(items or [UNKNOWN])]) for count in counts], exact=False)


def _zip(m: Machine, call: Call) -> Value:
    columns = [elements_of(m, iterable) for iterable in call.positional]
    if call.unseen_positional:
        return UNKNOWN.call(m, call)
    if not all(column.exact for column in columns):
        m.escape(*(item for column in columns if len(column.items) > 1 for item in column.items))
        sample = [column.items[0] if len(column.items) == 1 else UNKNOWN for column in columns]
        return Seq(m, "iterator", [Seq(m, "tuple", sample)], exact=False)
    return Seq(m, "iterator", [Seq(m, "tuple", row) for row in zip(*(each.items for each in columns), strict=False)])


def _next(m: Machine, call: Call) -> Value:
    items, _ = elements_of(m, call.argument(0))
    return items[0] if len(items) == 1 else UNKNOWN


def _dict(m: Machine, call: Call) -> Value:
    result = Dict(m)
    result.call_method(m, "update", call)
    return result


def _str(m: Machine, call: Call) -> Value:
    return join(m, [(call.argument(0, default=Const("")), call.site_of(0))], call.site)


def _int(m: Machine, call: Call) -> Value:
    def convert(value: Value) -> Value:
        if isinstance(value, Const) and len(text := str(value.value)) < 10 and text.removeprefix("-").isdecimal():
            return Const(int(text), value.site, value.supply, value.why)
        if known := AS_INT.of(value):
            return known
        number = Symbol()
        number.excluded = (None, "")
        TYPE.learn(number, "builtins.int")
        return number

    return m.replace(call.argument(0), convert)


def _number(kind: str) -> Callable[[Machine, Call], Value]:
    def make(m: Machine, call: Call) -> Value:
        number = Symbol()
        number.excluded = (None,)
        TYPE.learn(number, kind)
        return number

    return make


def _len(m: Machine, call: Call) -> Value:
    def count(value: Value) -> Value:
        if isinstance(value, Seq) and (elements := value.elements(m)).exact:
            return Const(len(elements.items), call.site)
        return _number("builtins.int")(m, call)

    return m.replace(call.argument(0), count)


def _path(m: Machine, call: Call) -> Value:
    path = Symbol()
    MADE_BY.learn(path, "pathlib.Path")
    if len(call.positional) == 1:
        AS_TEXT.learn(path, call.positional[0])
    return path


def _exit(m: Machine, call: Call) -> Value:
    m.abort()
    return UNKNOWN


def _partial(m: Machine, call: Call) -> Value:
    return Partial(call.positional[0], call.with_positional(call.positional[1:])) if call.positional else UNKNOWN


def _field(m: Machine, call: Call) -> Value:
    return call.argument(None, "default", default=UNKNOWN)


def _namespace(m: Machine, call: Call) -> Value:
    namespace = Symbol()
    for name, value in call.keywords.items():
        namespace.cells[name] = m.replace(value, lambda option: Symbol() if option in (ABSENT, UNKNOWN) else option)
    return namespace


BUILTIN_MODELS: dict[str, Callable[[Machine, Call], Value]] = {
    "builtins.isinstance": _isinstance,
    "builtins.type": _type,
    "builtins.hasattr": _hasattr,
    "builtins.getattr": _getattr,
    "builtins.setattr": _setattr,
    "builtins.super": _super,
    "builtins.list": _collect("list"),
    "builtins.tuple": _collect("tuple"),
    "builtins.set": _collect("set", keeps_order=False),
    "builtins.sorted": _collect("list", keeps_order=False),
    "builtins.reversed": _collect("iterator", keeps_order=False),
    **dict.fromkeys(["builtins.iter", "itertools.cycle", "itertools.islice"], _collect("iterator", keeps_order=False)),
    "builtins.filter": _filter,
    "builtins.enumerate": _enumerate,
    "builtins.range": _range,
    "builtins.all": _every(Logic.all_of),
    "builtins.any": _every(Logic.any_of),
    "builtins.vars": lambda m, call: attributes_as_dict(m, call.argument(0)),
    "builtins.object.__setattr__": _setattr,
    "builtins.zip": _zip,
    "builtins.next": _next,
    "builtins.dict": _dict,
    "builtins.len": _len,
    "builtins.float": _number("builtins.float"),
    "pathlib.Path": _path,
    "builtins.str": _str,
    "builtins.int": _int,
    "builtins.bool": lambda m, call: m.boolean(m.truth(call.argument(0))),
    **dict.fromkeys(["builtins.exit", "builtins.quit", "sys.exit", "os._exit"], _exit),
    "itertools.chain": _chain,
    "collections.OrderedDict": _dict,
    "functools.partial": _partial,
    "dataclasses.field": _field,
    "typing.cast": lambda m, call: call.argument(1, default=UNKNOWN),
    **dict.fromkeys(["types.SimpleNamespace", "argparse.Namespace"], _namespace),
}

"""Which attributes a method can rely on when it is called from outside, in no known order."""

from __future__ import annotations

from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Const, Supply, Value, is_none, is_placeholder, options
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree
from torchlint.source.references import may_be_on


def forget_unsettled_attributes(m: Machine, instance: Instance) -> None:
    """An attribute keeps what `__init__` gave it only if nothing replaces it, and it isn't just a first value."""
    assert instance.cls is not None
    names = [name for owner in (instance, *(cls.scope for cls in instance.cls.ancestry(m))) for name in owner.cells]
    for name in dict.fromkeys(name for name in names if isinstance(name, str)):
        value = instance.cells.get(name) or instance.cls.find(m, name)
        if value is None or isinstance(value, Function):
            continue
        stores = _stores(m, instance, name)
        if all(isinstance(each, Instance) for each in options(value)):
            # It is still the same object after `self.model = self.model.to(...)`, and inside a wrapper.
            if any(_is_wrapped(store, name) and not _is_in_initializer(store) for store in stores):
                m.escape(value)
            stores = [store for store in stores if not (_is_converted(store, name) or _is_wrapped(store, name))]
        elif value.is_updated_in_kind:
            stores = [store for store in stores if _is_in_initializer(store) or not _is_an_update(store, name)]
        is_replaced = len({store.function for store in stores}) > (name in instance.cells)
        if is_replaced or _is_flag(value):
            m.overwrite(instance, name, Symbol())
        elif is_placeholder(value):  # what `__init__` put in its place on some paths stays
            m.overwrite(instance, name, m.replace(value, lambda each: Symbol() if isinstance(each, Const) else each))


def lazily_set_attributes(m: Machine, instance: Instance) -> dict[tree.FunctionDef, list[str]]:
    """For each method, the attributes that only it fills in, as `load()` does with `self.model = None`."""
    provided: dict[tree.FunctionDef, list[str]] = {}
    for name in m.source.module.attribute_stores:
        if name not in instance.cells or is_none(instance.cells[name]):
            stores = [each for each in _stores(m, instance, name) if not _is_converted(each, name)]
            later = {each.function for each in stores if not _is_in_initializer(each)}
            if len(later) == 1 and (method := later.pop()):
                provided.setdefault(method, []).append(name)
    return provided


def _is_flag(value: Value) -> bool:
    return isinstance(value, Const) and value.supply is Supply.LITERAL and isinstance(value.value, bool)


def _is_in_initializer(store: tree.Store) -> bool:
    return store.function is not None and store.function.name == "__init__"


def _is_converted(store: tree.Store, name: str) -> bool:
    node = store.value
    while isinstance(node, tree.Call) and isinstance(node.func, tree.Attribute):
        node = node.func.value
    return _is_the_attribute(node, store, name)


def _is_an_update(store: tree.Store, name: str) -> bool:
    """As in `self.mean = self.mean * decay + value`, which needs the first value as it is."""
    pending = [store.value]
    for node in pending:
        pending += (node.left, node.right) if isinstance(node, tree.Binary) else ()
    return len(pending) > 1 and any(_is_the_attribute(node, store, name) for node in pending)


def _is_wrapped(store: tree.Store, name: str) -> bool:
    call = store.value
    return isinstance(call, tree.Call) and any(_is_the_attribute(a.value, store, name) for a in call.arguments[:1])


def _is_the_attribute(node: tree.Expr | None, store: tree.Store, name: str) -> bool:
    match node:
        case tree.Attribute(tree.Name(receiver), attribute):
            return (receiver, attribute) == (store.receiver, name)
    return False


def _stores(m: Machine, instance: Instance, name: str) -> list[tree.Store]:
    """Those in the class's own methods, and those on any name that may be one of its instances."""
    assert instance.cls is not None
    ancestry = instance.cls.ancestry(m)
    sources = dict.fromkeys(cls.scope.source for cls in ancestry)
    stores = [(source, store) for source in sources for store in source.module.attribute_stores.get(name, ())]
    if not stores:
        return []
    methods = {each.syntax for cls in ancestry for each in cls.scope.cells.values() if isinstance(each, Function)}
    classes = [cls.syntax for cls in ancestry]
    return [store for source, store in stores if store.function in methods or may_be_on(source, store, classes)]

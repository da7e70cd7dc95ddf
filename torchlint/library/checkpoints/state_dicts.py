"""What `state_dict()` gives, and what `load_state_dict()` does."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, TRUE, UNKNOWN, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, record
from torchlint.library.core.world import State, publish
from torchlint.library.events import Called
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import IS_MODULE
from torchlint.library.nn.modules import Module, known_module
from torchlint.library.nn.moves import empty_members
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.training.staleness import replace_parameters


class StateDict(Symbol):
    """The live tensors, and no copies. `prefix` is what wrappers have put before the keys, where that is known."""

    __slots__ = ("is_edited", "owner", "prefix", "site")

    def __init__(self, site: Site, owner: Value, prefix: str | None) -> None:
        super().__init__()
        self.owner = owner
        self.site = site
        self.prefix = prefix
        self.is_edited = False
        self.excluded = (None,)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return self if name == "copy" else super().call_method(m, name, call)

    def is_instance(self, m: Machine, name: str) -> Guard:
        return NEVER if name.startswith("torch.") else super().is_instance(m, name)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        self.forget(m)
        super().set_item(m, key, value)

    def forget(self, m: Machine) -> None:
        self.prefix, self.is_edited = None, True


class KeyReport(Symbol):
    """What a module's `load_state_dict` returns."""

    __slots__ = ("site",)

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site = site

    def call(self, m: Machine, call: Call) -> Value:
        return self.call_method(m, "__call__", call)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        publish(m, Called(name, call, self))
        return UNKNOWN


def key_prefixes(m: Machine, module: Value, depth: int = 3) -> list[str | None]:
    found: list[str | None] = []
    for _, each in m.alternatives(module):
        if not isinstance(each, Module) or each.key_prefix is None or each.stands_for or not depth:
            found.append(None)
        elif each.wrapped is None:
            has_own = "module" in each.cells or (each.cls is not None and each.cls.has_unknown_base)
            found.append(None if has_own or "Parallel" in str(each.cls and each.cls.external_bases) else "")
        else:
            found += [
                None if inner is None else each.key_prefix + inner for inner in key_prefixes(m, each.wrapped, depth - 1)
            ]
    return found


def _state_dict(m: Machine, module: Module, name: str, call: Call) -> Value:
    prefixes = set(key_prefixes(m, module))
    return UNKNOWN if call.values() else snapshot(m, module, prefixes.pop() if len(prefixes) == 1 else None, call)


def snapshot(m: Machine, owner: Value, prefix: str | None, call: Call) -> Value:
    weights = StateDict(call.site, owner, prefix)
    if isinstance(owner, Module) or (IS_MODULE.holds(owner)):
        record(m, Act.SNAPSHOT, call.site, weights, target=owner)
    return weights


def assigns(m: Machine, call: Call) -> Guard:
    """When a `load_state_dict` takes over the given tensors, where it would otherwise copy them."""
    return m.truth(call.argument(2, "assign", default=FALSE))


def _restore(m: Machine, module: Module, name: str, call: Call) -> Value:
    members, assigning = module.members(m), assigns(m, call)
    empty = empty_members(m, members)
    _record_kept(m, call)
    replace_parameters(m, module, call.site, "`assign=True`", assigning)
    module.forget_traits(m, State.UNINITIALIZED)
    m.overwrite(module, State.LOADED, TRUE)
    unsaved = [
        (buffer, buffer.placement)
        for _, member, _ in (members if empty and assigning != NEVER else ())
        if isinstance(member, Module)
        for buffer in map(member.cells.get, member.unsaved_buffers)
        if isinstance(buffer, Tensor)
    ]
    # After a load that did nothing, the load is the fault; what follows from it isn't reported again.
    with m.assuming(m.logic.any_of(assigning, *(guard for guard, _ in empty))):
        module.forget_placements(m)
    if assigning != NEVER:
        module.forget_all_traits(m, State.DTYPE)
    for buffer, placement in unsaved:  # no checkpoint has these
        m.write(buffer, State.PLACEMENT, placement)
    return KeyReport(call.site)


def restore_unknown(m: Machine, symbol: Symbol, call: Call) -> Value:
    module = known_module(symbol)
    if module and (empty_members(m, module.members(m)) or "assign" in call.keywords):
        module.forget_placements(m)
    _record_kept(m, call)
    return KeyReport(call.site) if IS_MODULE.holds(symbol) else UNKNOWN


def _record_kept(m: Machine, call: Call) -> None:
    for guard, weights in cases(m, call.argument(0, "state_dict"), StateDict):
        with m.assuming(guard):
            record(m, Act.KEEP, call.site, weights)


def register(registry: Registry) -> None:
    registry.method(_state_dict, "torch.nn.Module", "state_dict")
    registry.method(_restore, "torch.nn.Module", "load_state_dict")

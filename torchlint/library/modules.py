"""`nn.Module`: an object with identity, whose methods change it and its descendants in place."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.classes import Class, Instance
from torchlint.flow.containers import Seq
from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.symbols import Symbol
from torchlint.flow.values import NONE, UNKNOWN, Const, Obj, Value, certainty
from torchlint.library import api, tables
from torchlint.library.conversions import is_conversion
from torchlint.library.operands import running_model
from torchlint.library.places import UNSEEN, Placement, empty_placement, placement_of
from torchlint.library.tensors import Tensor, least_rank
from torchlint.library.world import State

_ITERATORS = frozenset(["parameters", "buffers", "modules", "children"])


class Member(NamedTuple):
    """A module or one of its descendants, parameters or buffers. `guard` says when it is one."""

    guard: Guard
    value: Module | Tensor
    through: tuple[Module, ...]  # the modules on the way to it, outermost first


class Module(Instance):
    __slots__ = ("buffers", "has_weights", "site")

    def __init__(self, m: Machine, cls: Class | None, site: Site, placement: Value | None = None) -> None:
        """With a `placement`, the module has parameters of its own, beside those of its visible children."""
        super().__init__(m, cls)
        self.site = site
        self.has_weights = placement is not None
        self.buffers: set[str] = set()
        self.cells[State.PLACEMENT] = placement or Placement(UNSEEN, ())
        self.unseen.hints["part of"] = self

    @property
    def placement(self) -> Value:
        return self.cells[State.PLACEMENT]

    @property
    def wrapped(self) -> Value | None:
        """The one model that this module stands in for, if it is a wrapper."""
        return None

    def parts(self) -> Iterable[Value]:
        return (value for key, value in self.cells.items() if key is not State.OPTIMIZER)

    def members(self, m: Machine) -> list[Member]:
        found = [Member(ALWAYS, self, ())]
        seen: dict[Obj, Guard] = {self: ALWAYS}
        for guard, parent, through in found:
            for child_guard, child in parent.children(m) if isinstance(parent, Module) else ():
                child_guard = m.logic.all_of(guard, child_guard, -seen.get(child, NEVER))
                if child_guard != NEVER:
                    assert isinstance(parent, Module)
                    seen[child] = m.logic.either(seen.get(child, NEVER), child_guard)
                    found.append(Member(child_guard, child, (*through, parent)))
        m.steps += len(found)
        return found

    def holders(self, m: Machine) -> list[Member]:
        """The members that hold parameters, or the module itself where none is known."""
        members = self.members(m)
        return [each for each in members if _holds_parameters(each.value)] or members[:1]

    def children(self, m: Machine) -> Iterable[tuple[Guard, Module | Tensor]]:
        for name, stored in self.cells.items():
            if name is State.CHILDREN or isinstance(name, str):
                is_list = name is State.CHILDREN and isinstance(stored, Seq)
                for value in stored.elements(m).items if is_list else [stored]:
                    for guard, child in m.alternatives(value):
                        child = child.cells.get(State.AS_MODULE, child) if isinstance(child, Symbol) else child
                        if isinstance(child, Module) or (
                            isinstance(child, Tensor) and (child.is_parameter or name in self.buffers)
                        ):
                            yield guard, child

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if name in self.buffers:  # a move replaces a buffer, and leaves the caller's tensor where it is
            value = Tensor(m, placement_of(m, value), least_rank(value)) if value is not NONE else value
        super().set_attribute(m, name, value)

    def is_instance(self, m: Machine, name: str) -> Guard:
        if name in ("torch.nn.Module", "torch.Tensor") or name.startswith("builtins."):
            return certainty(name == "torch.nn.Module")
        return super().is_instance(m, name)

    def skip_initializer(self, m: Machine) -> None:
        self.is_partial = True
        if empty := empty_placement(m):
            self.has_weights, self.cells[State.PLACEMENT] = True, empty

    def forget(self, m: Machine) -> None:
        super().forget(m)
        self.forget_placement(m)

    def forget_placement(self, m: Machine) -> None:
        if self.placement is not UNKNOWN:
            m.write(self, State.PLACEMENT, UNKNOWN)
        for name in self.buffers:
            if isinstance(buffer := self.cells.get(name), Tensor):
                m.write(buffer, State.PLACEMENT, UNKNOWN)

    def forget_placements(self, m: Machine) -> None:
        for _, member, _ in self.members(m):
            member.forget_placement(m)

    def call(self, m: Machine, call: Call) -> Value:
        with running_model(m, call):
            return super().call(m, call)

    def forward(self, m: Machine, call: Call) -> Value:
        """What calling the module does, where the project doesn't define `forward`."""
        return UNKNOWN

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        from torchlint.library import moves, weights

        api.method_called(m, "torch.nn.Module", name, call)
        if name == "__call__":
            return self.call_method(m, "forward", call)
        if name == "forward":
            return self.forward(m, call)
        if is_conversion(name):
            moves.convert(m, self, name, call)
        elif name == "to_empty":
            moves.materialize(m, self, call)
        elif name == "load_state_dict":
            return weights.restore(m, self, call)
        elif name.removeprefix("named_") in _ITERATORS:
            return self.iterator(m, name)
        elif name in ("register_buffer", "register_parameter", "add_module", "register_module"):
            return self._register(m, name, call)
        elif name in tables.LEAVES_THE_MODULE:
            return UNKNOWN
        elif name not in tables.RETURNS_THE_MODULE:
            return self.unknown_method(m, name, call)
        return self

    def unknown_method(self, m: Machine, name: str, call: Call) -> Value:
        m.escape(self, *call.values())
        return UNKNOWN

    def iterator(self, m: Machine, name: str) -> Value:
        sample = Symbol()
        sample.excluded = (None,)
        sample.hints.update({"part of": self, "is parameter": name.endswith("parameters")})
        return Seq(m, "iterator", [Seq(m, "tuple", [UNKNOWN, sample]) if name.startswith("named_") else sample], False)

    def _register(self, m: Machine, method: str, call: Call) -> Value:
        name, value = m.constant(call.argument(0, "name")), call.argument(1, "tensor", default=UNKNOWN)
        if not isinstance(name, str):
            name = f"<registered {len(self.cells)}>"
            m.escape(value)
        if method == "register_buffer":
            self.buffers.add(name)
        self.set_attribute(m, name, UNKNOWN if isinstance(value, Const) else m.identified(value))
        return NONE

    def link(self) -> Trace:
        return (Note(self.site, "this module holds the mapped model"),)


def _holds_parameters(value: Module | Tensor) -> bool:
    return value.has_weights if isinstance(value, Module) else value.is_parameter


def owner_of(symbol: Symbol) -> Module | None:
    """The module that an unknown layer, parameter or attribute belongs to."""
    current: Symbol | None = symbol
    while current is not None:
        owner = current.hints.get("part of") or (current is not symbol and current.cells.get(State.AS_MODULE))
        if isinstance(owner, Module):
            return owner
        current = current.parent
    return None

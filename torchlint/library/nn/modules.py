"""`nn.Module`: an object with identity, whose methods change it and its descendants in place."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site, Trace
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, NONE, UNKNOWN, Const, Obj, Unknown, Value, certainty
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.external import External
from torchlint.flow.values.facts import Fact
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import depends_on_specs, spec_of
from torchlint.library.core.timeline import record_escape
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import OWN_METHOD, Assigned, Called, Input, Read
from torchlint.library.facts.devices import UNSEEN, Placement, empty_placement, placement_of
from torchlint.library.facts.fetching import may_move_argument
from torchlint.library.facts.lookup import cases, state_of
from torchlint.library.facts.roles import IS_PARAMETER, IS_TENSOR
from torchlint.library.facts.unseen_code import makes_weights
from torchlint.library.tensor.conversions import is_conversion
from torchlint.library.tensor.operands import meet, running_model
from torchlint.library.tensor.tensors import Tensor, least_rank, shape_of, tensor_view
from torchlint.library.tensor.unseen_results import method_result, model_output, placement_of_data
from torchlint.source import tree

PART_OF = Fact["Module"]()  # an unknown layer, parameter or attribute
_ITERATORS = frozenset(["parameters", "buffers", "modules", "children"])


# A module's class is often unknown, so a method that any of these has is taken to do what it does there.
_USUAL_BASES = ("torch.nn.Module", "torch.nn.RNNBase", "transformers.PreTrainedModel", "peft.PeftModel")

# A module is one of these only if its class says so.
_NO_MODULES = (
    "torch.distributions.",
    "numpy.",
    *(f"{each}.{name}" for each in ("collections.abc", "typing") for name in ("Mapping", "MutableMapping", "Sequence")),
)

_SWITCHES = ("train", "eval", "requires_grad_", "apply")


class Member(NamedTuple):
    """A module or one of its descendants, parameters or buffers. `guard` says when it is one."""

    guard: Guard
    value: Module | Tensor
    through: tuple[Module, ...]  # the modules on the way to it, outermost first


class Unregistered(NamedTuple):
    """An attribute that holds layers or parameters in a plain list or dict."""

    name: str
    kind: str
    layer: Site
    holds_only_layers: bool
    members: Sequence[Module | Tensor]


class _ModuleClass(Symbol):
    """The type of a library's module. It isn't known which, but it is no tensor's."""

    __slots__ = ()

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        is_of_tensors = isinstance(other, External) and other.name.endswith((".Parameter", ".Tensor"))
        return NEVER if is_of_tensors else super().compare(m, operator, other)


class Module(Instance):
    __slots__ = (
        "assigned_at",
        "buffers",
        "has_weights",
        "is_unbuilt",
        "site",
        "stands_for",
        "unregistered",
        "unsaved_buffers",
        "was_run",
    )

    def __init__(self, m: Machine, cls: Class | None, site: Site, placement: Value | None = None) -> None:
        """With a `placement`, the module has parameters of its own, beside those of its visible children."""
        super().__init__(m, cls)
        self.site = site
        self.has_weights = placement is not None
        self.stands_for: Symbol | None = None  # the unknown value that this is, if it is a module
        self.was_run = False
        self.is_unbuilt = False  # its `__init__` wasn't followed, and nothing else has had a hand in it
        self.buffers: set[str] = set()
        self.unsaved_buffers: set[str] = set()
        self.assigned_at: dict[str, Site] = {}
        self.unregistered: Sequence[Unregistered] = ()  # as `__init__` left them
        self.cells[State.PLACEMENT] = placement or Placement(UNSEEN, ())
        PART_OF.learn(self.unseen, self)

    @property
    def placement(self) -> Value:
        return self.cells[State.PLACEMENT]

    @property
    def holds_a_parameter(self) -> bool:
        tensors = (each for name, each in self.cells.items() if isinstance(name, str) and isinstance(each, Tensor))
        return any(each.is_parameter and each.operation and each.operation.name == "Parameter" for each in tensors)

    @property
    def is_unmodified(self) -> bool:
        return State.UNMODIFIED not in self.cells

    @property
    def needs_own_dtype(self) -> bool:
        """Whether its own weights refuse an input of another dtype, and save their input for the backward pass."""
        return False

    @property
    def depends_on_mode(self) -> bool:
        """Whether it is known to compute something else after `eval()`, apart from its visible children."""
        return False

    @property
    def wrapped(self) -> Value | None:
        """The one model that this module stands in for, if it is a wrapper."""
        return None

    @property
    def key_prefix(self) -> str | None:
        """What this module puts before the keys of the model that it wraps. None where it renames them."""
        return ""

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

    def type_of(self, m: Machine) -> Value:
        return self.cls or (UNKNOWN if self.stands_for else _ModuleClass())

    def first_placement(self, m: Machine) -> Value:
        """Where the first parameter is. Which member holds it may differ between paths."""
        found, open_paths = [], ALWAYS
        for guard, holder, _ in self.holders(m):
            found.append((m.logic.both(open_paths, guard), holder.placement))
            if (open_paths := m.logic.both(open_paths, -guard)) == NEVER:
                break
        return m.narrow(m.choose([*found, (open_paths, UNKNOWN)]))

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
        if name in self.buffers and value is not NONE:  # a move replaces a buffer, and leaves the caller's tensor
            value = Tensor(m, placement_of(m, value), shape_of(value), state_of(m, value, State.DTYPE))
        publish(m, Assigned(name, self, value, m.statement))
        self.assigned_at[name] = m.statement
        super().set_attribute(m, name, value)

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        publish(m, Read(name, m.reading(name), self))
        return super().inherited_attribute(m, name)

    def is_instance(self, m: Machine, name: str) -> Guard:
        if name in ("torch.nn.Module", "torch.Tensor") or name.startswith("builtins."):
            return certainty(name == "torch.nn.Module")
        if name.endswith("DataParallel") and self.wrapped is None and not self.stands_for:
            return certainty(self.cls and name in self.cls.external_bases)
        if self.cls and not self.cls.has_unknown_base and name.startswith(_NO_MODULES):
            return certainty(name in self.cls.external_bases)
        return super().is_instance(m, name)

    def skip_initializer(self, m: Machine) -> None:
        self.is_partial = self.is_unbuilt = True
        self.cells[State.UNMODIFIED] = FALSE
        if empty := empty_placement(m):
            self.has_weights, self.cells[State.PLACEMENT] = True, empty

    def forget(self, m: Machine) -> None:
        super().forget(m)
        self.is_unbuilt = False
        self.forget_placement(m)
        self.forget_traits(m)
        record_escape(m, self)
        if self.is_unmodified:
            m.overwrite(self, State.UNMODIFIED, FALSE)

    def forget_traits(self, m: Machine, *keys: State) -> None:
        for key in keys or (State.DTYPE, State.GRADIENT, State.MODE, State.UNINITIALIZED):
            if self.cells.get(key) is not UNKNOWN and (key in self.cells or key is State.MODE):
                m.overwrite(self, key, UNKNOWN)
        for name in self.buffers if not keys or State.DTYPE in keys else ():
            if isinstance(buffer := self.cells.get(name), Tensor):
                buffer.forget_traits(m, State.DTYPE)

    def forget_kept_tensors(self, m: Machine) -> None:
        """Those in plain attributes, such as a recurrent state."""
        for name, value in list(self.cells.items()):
            is_plain = isinstance(name, str) and name not in self.buffers
            if is_plain and any(not tensor.is_parameter for _, tensor in cases(m, value, Tensor)):
                m.write(self, name, Symbol())

    def forget_all_traits(self, m: Machine, *keys: State) -> None:
        for _, member, _ in self.members(m):
            member.forget_traits(m, *keys)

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
        self.was_run = True
        publish(m, Called("__call__", call, self))
        if State.REWIRED in self.cells:
            return UNKNOWN
        if State.SHARDED in self.cells:
            return model_output(m, call, self.first_placement(m))
        is_the_callers = self.cls and self.placement is world(m).model_entry
        if is_the_callers and not any(_may_surprise(m, each) for each in call.values()):
            return model_output(m, call)  # its own entry point shows all that it does with such arguments
        layer = self._typical_layer(m) if self.cls and not world(m).model_calls else None
        weights = layer.placement if layer else UNKNOWN
        unseen = model_output(m, call, weights)
        given = placement_of_data(m, call.argument(0, default=UNKNOWN))
        with running_model(m, call):
            result = super().call(m, call)
        if layer and layer.placement is weights and self._takes_its_input_as_it_comes(m, call):
            callee = call.site.at(call.site.node.func) if isinstance(call.site.node, tree.Call) else None
            meet(m, "forward", [Input(weights, callee, is_model=True), Input(given, call.site_of(0))], call.site)
        return _or_else(m, result, unseen)

    def _typical_layer(self, m: Machine) -> Module | None:
        """One that stands for all, unless they are in several places."""
        layers = [each.value for each in self.holders(m) if isinstance(each.value, Module)]
        placed = [each for each in layers if each.placement is not UNKNOWN]
        places = {frozenset(known.place for _, known in cases(m, each.placement, Placement)) for each in placed}
        if len(places) != 1 or self.cls is None:
            return None
        return placed[0] if placed[0].has_weights or any(map(makes_weights, self.cls.code(m))) else None

    def _takes_its_input_as_it_comes(self, m: Machine, call: Call) -> bool:
        """Then that reaches its layers, also where the way there can't be followed."""
        assert self.cls is not None
        given, forward = m.narrow(call.argument(0, default=UNKNOWN)), self.cls.find(m, "forward")
        is_a_batch = least_rank(given) or IS_TENSOR.holds(given) or State.PLACEMENT in getattr(given, "cells", ())
        if not is_a_batch or not isinstance(forward, Function) or self.cls.find(m, "__call__"):
            return False
        return not may_move_argument(forward.scope.source, forward.syntax, 1)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "forward":
            publish(m, Called(name, call, self))
        elif self.cls and call.is_written and not m.frame.caller and name != "__call__" and self.member(m, name):
            publish(m, Called(OWN_METHOD, call, self))
        if State.UNINITIALIZED in self.cells and name not in ("__call__", "forward", "eval", "train", "to"):
            self.forget_traits(m, State.UNINITIALIZED)
        is_run_by_name = name == "forward" and getattr(getattr(call.site.node, "func", None), "name", None) == name
        unseen = model_output(m, call) if is_run_by_name else UNKNOWN
        return _or_else(m, super().call_method(m, name, call), unseen)

    def attribute(self, m: Machine, name: str) -> Value:
        if State.UNINITIALIZED in self.cells:  # the code may be about to fill that part in
            self.forget_traits(m, State.UNINITIALIZED)
        return super().attribute(m, name)

    def forward(self, m: Machine, call: Call) -> Value:
        """What calling the module does, where the project doesn't define `forward`."""
        return UNKNOWN

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__call__":
            return self.call_method(m, "forward", call)
        if name == "forward":
            return self.forward(m, call)
        call = call.bound_to(self.method_spec(name).parameters)
        publish(m, Called(name, call, self))
        return self.library_method(m, name, call)

    def method_spec(self, name: str) -> Spec:
        return module_method(name)

    def library_method(self, m: Machine, name: str, call: Call) -> Value:
        spec = module_method(name)
        if method := world(m).registry.method_of(spec):
            return method(m, self, name, call)
        if name.removeprefix("named_") in _ITERATORS:
            return self.iterator(m, name)
        if name in ("register_buffer", "register_parameter", "add_module", "register_module"):
            return self._register(m, name, call)
        if spec.returns == "input":
            return self
        if spec.arguments == "unchanged" or name == "__init__":
            return UNKNOWN
        return self.unknown_method(m, name, call)

    def unknown_method(self, m: Machine, name: str, call: Call) -> Value:
        result = method_result(m, name, call, self.placement)
        m.unseen_calls += 1
        m.escape(self, *call.values())
        return result

    def iterator(self, m: Machine, name: str) -> Value:
        sample = Symbol()
        sample.excluded = (None,)
        PART_OF.learn(sample, self)
        IS_PARAMETER.learn(sample, name.endswith("parameters"))
        return Seq(m, "iterator", [Seq(m, "tuple", [UNKNOWN, sample]) if name.startswith("named_") else sample], False)

    def _register(self, m: Machine, method: str, call: Call) -> Value:
        name, value = m.constant(call.argument(0, "name")), call.argument(1, "tensor", default=UNKNOWN)
        if not isinstance(name, str):
            name = f"<registered {len(self.cells)}>"
            m.escape(value)
        if method == "register_buffer":
            self.buffers.add(name)
            if m.constant(call.named("persistent")) is False:
                self.unsaved_buffers.add(name)
        self.set_attribute(m, name, UNKNOWN if isinstance(value, Const) else m.identified(value))
        return NONE

    def link(self) -> Trace:
        return (Note(self.site, "this module holds the mapped model"),)


@depends_on_specs
@cache
def module_method(name: str) -> Spec:
    specs = [spec_of(f"{base}.{name}") for base in _USUAL_BASES]
    return next((each for each in specs if each.returns or each.arguments == "unchanged"), specs[0])


def gives_itself(method: str) -> bool:
    return is_conversion(method) or method in _SWITCHES or module_method(method).returns == "input"


def _or_else(m: Machine, result: Value, unseen: Value) -> Value:
    """What `forward` gave, with the usual place of a model's output where it lost track of that."""

    def placed(each: Value) -> Value:
        if type(each) is Tensor and each.placement is UNKNOWN and isinstance(unseen, Symbol):
            each.cells[State.PLACEMENT] = tensor_view(m, unseen).placement if each.age > unseen.age else UNKNOWN
        return unseen if each.identity() is Unknown and not each.facts else each

    return result if unseen is UNKNOWN else m.replace(result, placed)


def _may_surprise(m: Machine, argument: Value) -> bool:
    """Whether more is known of an argument than that it is with the caller."""
    placements = cases(m, placement_of(m, argument), Placement)
    return (
        any(each.place.kind != "caller" for _, each in placements) or state_of(m, argument, State.DTYPE) is not UNKNOWN
    )


def _holds_parameters(value: Module | Tensor) -> bool:
    return value.has_weights if isinstance(value, Module) else value.is_parameter


def owner_of(symbol: Symbol) -> Module | None:
    """The module that an unknown layer, parameter or attribute belongs to."""
    current: Symbol | None = symbol
    while current is not None:
        owner = PART_OF.of(current) or (current is not symbol and current.cells.get(State.AS_MODULE))
        if isinstance(owner, Module):
            return owner
        current = current.parent
    return None


def as_module(m: Machine, symbol: Symbol, site: Site) -> Module:
    """What the symbol is, if it is a module."""
    module = symbol.cells.get(State.AS_MODULE)
    if not isinstance(module, Module):
        module = symbol.cells[State.AS_MODULE] = Module(m, None, site, Placement(UNSEEN, ()))
        module.born, module.age = ALWAYS, symbol.age
        module.cells.update({State.UNMODIFIED: FALSE, State.MODE: UNKNOWN})
        module.stands_for = symbol
    return module


def known_module(value: Value) -> Module | None:
    """The module that a value is, or that an unknown value has been taken for or is a part of."""
    module = owner_of(value) or value.cells.get(State.AS_MODULE) if isinstance(value, Symbol) else value
    return module if isinstance(module, Module) else None

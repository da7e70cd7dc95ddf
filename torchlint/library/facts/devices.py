"""Where data is."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torchlint.flow.events import Note, Scene, Site, Trace
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, Const, Value
from torchlint.flow.values.facts import TYPE, Flag
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State, world
from torchlint.library.facts.lookup import cases, state_of
from torchlint.library.facts.roles import IS_DEVICE, IS_DEVICE_OF_UNKNOWN, IS_MODULE_DEVICE, MAY_BE_GPU
from torchlint.source import tree

ACCELERATORS = ("cuda", "mps", "xpu")


class Place(NamedTuple):
    """`kind` is a device type, or one of:

    - "symbolic": whatever `symbol` names
    - "caller": wherever an entry point's caller keeps the module or an argument, which `symbol` stands for
    - "dispatched": spread by a device map
    - "unseen": wherever a model was when the analysis first met it
    """

    kind: str
    gpu: int | None = None
    symbol: Symbol | None = None

    @property
    def is_assumed(self) -> bool:
        return self.kind not in ("cpu", "meta", *ACCELERATORS)

    @property
    def is_device(self) -> bool:
        """The argument of `.to(x)` may be a dtype, unless some use of `x`, even a later one, shows that it isn't."""
        return (
            self.symbol is None
            or IS_DEVICE.holds(self.symbol)
            or TYPE.of(self.symbol) in ("builtins.str", "builtins.int", "torch.device")
        )

    @property
    def is_device_of_unknown(self) -> bool:
        """Whether it is just the `.device` of what may be a tensor, which may never have left the CPU."""
        holder = self.symbol and self.symbol.parent
        own = (*spec_of("torch.Tensor").attributes, "weight")  # or a layer
        settings = (name for name in (holder.cells if holder else ()) if isinstance(name, str) and name not in own)
        return IS_DEVICE_OF_UNKNOWN.holds(self.symbol) and not any(settings)

    @property
    def may_be_a_gpu(self) -> bool:
        """A helper's argument may always be on the CPU, unless some use of it, even a later one, minds its device."""
        return self.kind != "caller" or MAY_BE_GPU.holds(self.symbol)

    @property
    def is_with_the_model(self) -> bool:
        """Whether it is chosen, or is that of an entry point's module. Another argument may be kept elsewhere."""
        return self.kind != "caller" or IS_MODULE_DEVICE.holds(self.symbol)

    @property
    def is_left_to_a_caller(self) -> bool:
        """To that of a function, or to the holder of a module."""
        return self.kind == "caller" or IS_MODULE_DEVICE.holds(self.symbol)

    def __str__(self) -> str:
        if self.kind == "caller":
            return "the caller's device"
        if self.kind == "cuda":
            return "the GPU" if self.gpu is None else f"GPU {self.gpu}"
        return {"cpu": "the CPU", "meta": "the meta device"}.get(self.kind) or (
            "another device" if self.is_assumed else self.kind.upper()
        )


CPU, META, DISPATCHED, UNSEEN = Place("cpu"), Place("meta"), Place("dispatched"), Place("unseen")


@dataclass(slots=True, eq=False)
class Placement(Value):
    """A place, with how the data got there. `chosen` is false for what has stayed where it was made."""

    place: Place
    trace: Trace
    chosen: bool = False
    naming_cuda: Scene | None = None  # the operation, if it names CUDA itself
    was_left: bool = False  # on some path, even a later one, the code moves this data elsewhere
    is_by_default: bool = False  # it would follow a change of torch's default device
    takes_a_device: bool = False  # the call that made the data there would take `device=`
    unseen_calls: frozenset[str] = frozenset()  # the methods that gave the data, and are taken to have left it there

    def identity(self) -> Hashable:
        return self.place, self.chosen, self.trace[-1:], self.unseen_calls


@dataclass(slots=True, eq=False)
class Moved(Placement):
    """The placement of a module's member after a move."""

    scene: Scene | None = None


class Conversion(NamedTuple):
    """The arguments of `.to()`, or what `.cuda()` or `.half()` stands for."""

    method: str
    device: Value  # as `as_device` gives it
    targets: Sequence[tuple[Guard, Place]]
    dtype: str | None  # a name in torch, or "?"
    device_argument: tree.Argument | None


def placement_of(m: Machine, value: Value) -> Value:
    return state_of(m, value, State.PLACEMENT)


def is_on_the_cpu(m: Machine, placement: Value) -> bool:
    """On every path."""
    return all(isinstance(each, Placement) and each.place.kind == "cpu" for _, each in m.alternatives(placement))


def with_the_caller(m: Machine, note: Note, *flags: Flag) -> Placement:
    """A caller is taken to use the GPU whenever there is one."""
    symbol = Symbol()
    symbol.excluded = (None,)
    for flag in (IS_DEVICE, *flags):
        flag.learn(symbol)
    kind, has_gpu = Symbol(symbol), world(m).has(m, "cuda")
    symbol.cells["type"], symbol.answers["==", "cpu"] = kind, -has_gpu
    kind.answers.update({("==", "cpu"): -has_gpu, ("==", "cuda"): has_gpu})
    return Placement(Place("caller", None, symbol), (note,), chosen=True)


def note_move(m: Machine, placement: Value) -> None:
    for _, each in cases(m, placement, Placement):
        each.was_left = True


def note_device_use(m: Machine, placement: Value) -> None:
    """The code asks where a tensor is, or brings it to the CPU: it expects that it may be elsewhere."""
    for _, each in cases(m, placement, Placement):
        if each.place.symbol:
            MAY_BE_GPU.learn(each.place.symbol)


def off_the_cpu(m: Machine, place: Place) -> Guard:
    """When this place is an accelerator."""
    if place.kind in ACCELERATORS:
        return world(m).has(m, place.kind)
    if place.symbol is None:
        return NEVER
    kind = place.symbol.cell("type")
    if not place.symbol.answers and isinstance(kind, Symbol) and not kind.answers:  # the code has never asked
        return world(m).has(m, "cuda")
    is_cpu = [each.compare(m, "==", Const("cpu")) or NEVER for each in (place.symbol, kind)]
    return m.logic.all_of(
        world(m).has(m, "cuda"), *(-guard for guard in is_cpu), kind.compare(m, "==", Const("cuda")) or 1
    )


def apart(m: Machine, first: Place, second: Place) -> Guard:
    """When two places are known to be different devices."""
    if "cpu" in (first.kind, second.kind):
        return off_the_cpu(m, second if first.kind == "cpu" else first)
    if first.kind == second.kind == "cuda" and None not in (first.gpu, second.gpu) and first.gpu != second.gpu:
        return world(m).has(m, "cuda")
    return NEVER


def default_placement(m: Machine, site: Site, message: str, takes_a_device: bool = False) -> Value:
    """Where something that is made without a device ends up."""
    on_cpu = Placement(CPU, (Note(site, message),), is_by_default=True, takes_a_device=takes_a_device)
    return m.replace(world(m).cell(State.DEFAULT_DEVICE), lambda each: on_cpu if each is ABSENT else each)


def empty_placement(m: Machine) -> Placement | None:
    """The reason, if any module that is built here has no weights."""
    contexts = (m.narrow(world(m).cell(key)) for key in (State.EMPTY_WEIGHTS, State.DEFAULT_DEVICE))
    return next((each for each in contexts if isinstance(each, Placement) and each.place == META), None)


def parameter_placement(m: Machine, placement: Value) -> Value:
    """Under `init_empty_weights`, a parameter goes to the meta device wherever it was meant to be."""
    return m.replace(world(m).cell(State.EMPTY_WEIGHTS), lambda each: placement if each is ABSENT else each)

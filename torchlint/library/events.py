"""What rules subscribe to. Each fact comes with the guard under which it holds."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torchlint.flow.events import Analysis, Event, Remark, Site, Trace
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.values.base import Const
from torchlint.library.places import Dispatch, Place, Placement, Quantization
from torchlint.source import tree
from torchlint.source.neighbours import Neighbours

_SETS_THE_DEFAULT_DEVICE = re.compile(rb"^[ \t]*torch\.set_default_(device\(|tensor_type\(.*cuda)", re.MULTILINE)


@dataclass(frozen=True)
class NoneUsedAsDevice(Event):
    guard: Guard
    none: Const
    expression: Site | None  # the one that is None
    api: str
    text: str | None  # the device string that None was put into


class Operand(NamedTuple):
    site: Site | None
    guard: Guard
    placement: Placement
    is_model: bool


@dataclass(frozen=True)
class DevicesMet(Event):
    """An operation got one operand on the CPU and one elsewhere, and needs them together."""

    on_cpu: Operand
    elsewhere: Operand
    inner: Site | None  # the operation, when the event is at the call of a model that contains it
    is_generation: bool
    is_pretrained: bool

    @property
    def may_be_the_cpu_branch(self) -> bool:
        """Whether the CPU operand is made under a test of which another branch, or the test itself, names CUDA."""
        source, node = self.on_cpu.placement.trace[0].site
        tests = (each for each in source.ancestors(node) if isinstance(each, tree.If | tree.IfExp))
        return any({"cuda", "is_cuda"} & source.mentions(each) for each in tests)

    def may_be_cured_by_an_importer(self, neighbours: Neighbours | None) -> bool:
        """Whether a script that calls this function may have made the GPU the default device first."""
        is_called_from_outside = not isinstance(self.scene.entry, tree.Module)
        is_open = self.on_cpu.placement.is_by_default and is_called_from_outside
        return is_open and neighbours is not None and neighbours.contain(_SETS_THE_DEFAULT_DEVICE)

    def is_beside_a_choice_of_the_cpu(self, analysis: Analysis) -> bool:
        """Whether the same function puts another operand on the CPU on purpose, and so expects everything there."""
        chosen = (each for each in analysis.events_of(DevicesMet) if each.on_cpu.placement.chosen)
        return any(
            each.elsewhere.placement.place == self.elsewhere.placement.place and each.scene.entry is self.scene.entry
            for each in chosen
        )


class Conversion(NamedTuple):
    """The arguments of `.to()`, or what `.cuda()` or `.half()` stands for."""

    method: str
    targets: Sequence[tuple[Guard, Place]]
    dtype: str | None  # a name in torch, or "?"
    device_argument: tree.Argument | None


class Mapped(NamedTuple):
    guard: Guard
    dispatch: Dispatch
    relation: Literal["itself", "wrapper", "parent"]
    link: Trace  # how the receiver came to hold the mapped model
    refuses_offload: Guard = NEVER  # bitsandbytes does, as it loads the model


class FirstPlacement(NamedTuple):
    guard: Guard
    optimizer: Site


@dataclass(frozen=True)
class ModelConverted(Event):
    """A module was moved or cast."""

    conversion: Conversion
    mapped: Sequence[Mapped]
    map_was_checked: bool
    has_unmapped_layers: bool  # which the map didn't place, so that they need this move
    is_as_mapped: bool  # nothing has moved it since
    has_gpu: Guard
    quantized: Sequence[tuple[Guard, Quantization]]
    empty: Sequence[tuple[Guard, Placement]]
    first_placements: Sequence[FirstPlacement]

    @property
    def rests_on_state(self) -> bool:
        return bool(self.mapped or self.quantized or self.empty or self.first_placements)


@dataclass(frozen=True)
class EmptyModelRun(Event):
    guard: Guard
    placement: Placement
    input_guard: Guard


@dataclass(frozen=True)
class MetaTensorUsed(Event):
    empty: Operand
    input_guard: Guard


@dataclass(frozen=True)
class StateRestored(Event):
    """`load_state_dict` was called on something other than a method of the project."""

    assigns: Guard
    has_optimizer: bool = False
    empty: Sequence[tuple[Guard, Placement]] = ()
    mapped: Sequence[Mapped] = ()


@dataclass(frozen=True)
class CheckpointLoaded(Remark):
    unmapped: Guard
    has_gpu: Guard
    literal_none: Site | None  # `map_location=None`

    @property
    def has_mapped_fallback(self) -> bool:
        """Whether an `except` around the load tries again with a `map_location`."""
        nodes = (node for handler in self.scene.handlers for node in handler.node.walk())
        return any(isinstance(node, tree.Argument) and node.keyword == "map_location" for node in nodes)


@dataclass(frozen=True)
class StateLeftBehind(Event):
    """An optimizer may step while its state and its parameters are apart. The scene is that of the move."""

    state_guard: Guard
    apart_guard: Guard
    state: Trace
    optimizer: Site
    state_place: Place
    model_place: Place
    step: Trace
    made_by_step: bool


@dataclass(frozen=True)
class TrainingPrepared(Event):
    """A model was handed to a Trainer or to `Accelerator.prepare`."""

    mapped: Sequence[Mapped]
    quantized: Sequence[tuple[Guard, Quantization]]


@dataclass(frozen=True)
class OptionDeclared(Remark):
    flags: Sequence[str]
    may_stay_none: bool

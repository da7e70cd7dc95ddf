"""The general events that the models publish, and to which detectors and other models subscribe.

Each is published before it takes effect, unless it says otherwise. It holds live values, to be read at once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Scene, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.functions import Function
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Timeline
from torchlint.library.facts.devices import Conversion

Written = tuple[Value, Site | None]  # a value, and where it is written

IN_PLACE = "__setitem__"  # the name of an `Assigned` to an item, or by an in-place operation
UNSEEN_MODEL = "unseen model"  # the name of a `Combined` whose first input is called, and may be a model
OWN_METHOD = "own method"  # the name of a `Called` for a method that the project gives a module
GPU_INDEX = "cuda:"  # the name of a `DeviceNamed` whose value follows that text


class Read(NamedTuple):
    """A dotted name, a variable of the environment, or an attribute that the project doesn't define on a module."""

    name: str
    site: Site | None  # None through `getattr`
    owner: Value | None = None


class Called(NamedTuple):
    """A library's function, by its dotted name, or a method that the project doesn't define.

    A module also publishes "__call__" and its own `forward`. A loader and DDP publish "__init__" once they are built.
    """

    name: str
    call: Call
    receiver: Value | None = None


class Initialized(NamedTuple):
    """The project's `__init__` of a module has run to its end."""

    module: Value
    initializer: Function


class Assigned(NamedTuple):
    name: str
    owner: Value
    value: Value
    site: Site


class DeviceNamed(NamedTuple):
    """A value is given to the function `name` as a device."""

    name: str
    value: Value
    call: Call


class Placed(NamedTuple):
    """A tensor or a module has been made, moved or cast, by a call that could name a device."""

    placement: Value
    site: Site
    is_requested: bool  # it does name one
    naming_cuda: Scene | None
    dtype: Value = UNKNOWN
    module: Value | None = None


class Converted(NamedTuple):
    """`.to()`, `.cuda()`, `.half()` or their kin, on a tensor, a module or an unknown value."""

    name: str
    subject: Value
    conversion: Conversion
    call: Call
    placement: Value = UNKNOWN  # of the result, for a tensor


class Applied(NamedTuple):
    """The operation `name` takes these operands: an activation, a loss, or what takes parameters or needs a tensor."""

    name: str
    operands: Sequence[Written]
    site: Site
    options: Call | None = None  # the call that configures an activation or a loss
    needs_tensors: bool = False


class Input(NamedTuple):
    placement: Value
    site: Site | None
    may_stay_on_cpu: bool = False  # it may be 0-dim, or it is an index
    is_model: bool = False
    value: Value = UNKNOWN  # the tensor or the module


class Combined(NamedTuple):
    """The operation `name` needs its inputs on one device. A module's is "layer", "forward", "model" or "generate"."""

    name: str
    inputs: Sequence[Input]
    site: Site


class Compared(NamedTuple):
    """A device, or a launcher's variable, is compared."""

    name: str  # the operator
    value: Value
    other: Value
    site: Site
    is_on_the_right: bool


class EntryPointEnded(NamedTuple):
    timeline: Timeline
    outliving: Sequence[Value]  # what its caller goes on to use


def review(registry: Registry, *reviews: Callable[[Timeline], Iterable[Event]]) -> None:
    """Subscribes functions that read the timeline of each entry point, and yield events for rules."""

    def run(m: Machine, ended: EntryPointEnded) -> None:
        if ended.timeline.actions:
            m.events += [event for each in reviews for event in each(ended.timeline)]

    registry.on(EntryPointEnded, run)

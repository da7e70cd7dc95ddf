"""Where a tensor's memory is read as a NumPy array, and where an array is given in place of a tensor."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.containers import Seq
from torchlint.library.autograd import is_grad_enabled
from torchlint.library.host_data import Array
from torchlint.library.places import Placement, cases, off_the_cpu
from torchlint.library.tensors import Tensor, as_tensors
from torchlint.library.traits import Gradient, KnownDType

# How many leading arguments are read as arrays. NumPy's other functions call the tensor's own method first.
_READERS = [
    (re.compile(r"numpy\.(array|asarray|concatenate|[vh]?stack|abs|sqrt|exp|log|unique|argmax|argmin|clip|round)"), 1),
    (re.compile(r"matplotlib\.pyplot\.(imshow|matshow|hist)"), 1),
    (re.compile(r"matplotlib\.pyplot\.(plot|scatter)|numpy\.append"), 2),
    (re.compile(r"sklearn\.metrics\.(\w+_score|confusion_matrix|classification_report|mean_\w+_error|roc_curve)"), 2),
    (re.compile(r"(numpy\.save(txt)?|torchaudio\.save|soundfile\.write|matplotlib\.pyplot\.imsave)"), 2),
]
_READ_A_LIST = ("numpy.mean", "numpy.sum", "numpy.average", "numpy.std", "numpy.median")


@dataclass(frozen=True)
class ReadOnHost(Event):
    """A tensor is read as a NumPy array, by `api`. Each fact comes with its guard."""

    api: str
    written: Site | None  # the tensor, unless it is in a list
    away: Sequence[tuple[Guard, Placement]]
    may_be_on_the_cpu: bool  # on some path it has been brought back
    tracked: Sequence[tuple[Guard, Gradient]]
    dtypes: Sequence[tuple[Guard, KnownDType]]
    listed_in: Site | None


@dataclass(frozen=True)
class ArrayGivenAsTensor(Event):
    guard: Guard
    made: Site
    written: Site | None
    api: str


def read_on_host(
    m: Machine, tensor: Tensor, api: str, written: Site | None, site: Site, listed_in: Site | None = None
) -> None:
    placements = cases(m, tensor.placement, Placement)
    away = [(m.logic.both(guard, off_the_cpu(m, each.place)), each) for guard, each in placements]
    gradients = cases(m, tensor.gradient, Gradient)
    tracked = [(m.logic.both(guard, is_grad_enabled(m)), each) for guard, each in gradients if each.is_tracked]
    is_back = any(each.place.kind == "cpu" and each.chosen for _, each in placements)
    m.emit(
        ReadOnHost(m.scene(site), api, written, away, is_back, tracked, cases(m, tensor.dtype, KnownDType), listed_in)
    )


def read_arguments(m: Machine, name: str, call: Call) -> None:
    count = next((count for pattern, count in _READERS if pattern.fullmatch(name)), int(name in _READ_A_LIST))

    def read(value: Value, written: Site | None, depth: int) -> Value:
        if isinstance(value, Tensor) and (depth or name not in _READ_A_LIST) and not _may_be_an_array(m, value):
            read_on_host(m, value, name, None if depth else written, call.site, written if depth else None)
        elif isinstance(value, Seq) and not depth:
            for item in value.elements(m).items[:2]:
                m.each(as_tensors(m, item), lambda each: read(each, written, 1))
        return value

    for position, argument in enumerate(call.positional[:count]):
        m.each(as_tensors(m, argument), lambda each, at=position: read(each, call.site_of(at), 0))  # type: ignore[misc]


def _may_be_an_array(m: Machine, tensor: Tensor) -> bool:
    """An argument that goes straight to NumPy is more likely to be one."""
    is_with_the_caller = any(each.place.kind == "caller" for _, each in cases(m, tensor.placement, Placement))
    return tensor.is_unproven and not tensor.operation and is_with_the_caller


def require_tensor(m: Machine, value: Value, written: Site | None, api: str, site: Site) -> Value:
    for guard, array in cases(m, value, Array):
        m.emit(ArrayGivenAsTensor(m.scene(site), guard, array.site, written, api))
    return as_tensors(m, value, is_required=True)

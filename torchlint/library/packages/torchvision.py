"""torchvision's datasets and transforms."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.facts.devices import CPU, Placement
from torchlint.library.facts.dtypes import KnownDType
from torchlint.library.facts.shapes import ANY_SHAPE, NOT_SCALAR, SCALAR
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.training.datasets import Dataset


class _Transform(Symbol):
    """One that is made only of torchvision's own."""

    __slots__ = ()


def _transform(m: Machine, spec: Spec, call: Call) -> Value:
    steps = elements_of(m, call.argument(0, "transforms")).items if spec.short_name == "Compose" else ()
    return (
        _Transform() if spec.short_name != "Lambda" and all(isinstance(each, _Transform) for each in steps) else UNKNOWN
    )


def _image_dataset(m: Machine, spec: Spec, call: Call) -> Value:
    transforms = [value for name, value in call.keywords.items() if name.endswith("transform")]
    if not transforms or not all(isinstance(each, _Transform) for each in transforms):
        return Dataset(UNKNOWN)  # a transform of the project's own could move the image
    on_cpu = Placement(CPU, (Note(call.site, "this dataset's batches are on the CPU"),))
    classes = SCALAR, KnownDType("int64", (Note(call.site, "this dataset's labels are int64"),))
    label = (ANY_SHAPE, UNKNOWN) if "target_transform" in call.keywords else classes
    return Dataset(Seq(m, "tuple", [Tensor(m, on_cpu, NOT_SCALAR), Tensor(m, on_cpu, *label)]))


def register(registry: Registry) -> None:
    registry.family(_transform, "transform")
    registry.family(_image_dataset, "image dataset")

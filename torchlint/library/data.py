"""Datasets and loaders, as far as they decide where a batch is."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Elements, Value, is_none
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library import loading
from torchlint.library.host_data import Array, host_data
from torchlint.library.places import CPU, Placement
from torchlint.library.tensors import Tensor, as_tensors, holding
from torchlint.library.timeline import Act, record
from torchlint.library.traits import ANY_SHAPE, NOT_SCALAR, SCALAR, UNTRACKED, KnownDType
from torchlint.library.world import models

_IMAGE_DATASETS = ("MNIST", "FashionMNIST", "KMNIST", "CIFAR10", "CIFAR100", "SVHN", "STL10", "ImageFolder", "ImageNet")


class _Dataset(Symbol):
    __slots__ = ("sample",)

    def __init__(self, sample: Value) -> None:
        super().__init__()
        self.sample = sample
        self.excluded = (None,)


class Loader(Symbol):
    __slots__ = ("dataset", "sampler", "site", "stays_on_the_cpu")

    def __init__(self, dataset: Value, sampler: Value, site: Site, stays_on_the_cpu: bool) -> None:
        super().__init__()
        self.dataset = dataset
        self.sampler = sampler
        self.site = site
        self.stays_on_the_cpu = stays_on_the_cpu
        self.excluded = (None,)

    def start(self, m: Machine) -> None:
        for guard, sampler in m.alternatives(self.sampler):
            record(m, Act.ITERATE, m.statement, sampler, target=self, guard=guard)

    def elements(self, m: Machine) -> Elements:
        self.start(m)
        return Elements(
            [m.each(self.dataset, lambda dataset: self._collate(m, _sample(m, dataset, self.site), 2))], False
        )

    def _collate(self, m: Machine, sample: Value, depth: int) -> Value:
        on_cpu = Placement(CPU, (Note(self.site, "this loader's batches are on the CPU"),))

        def stack(value: Value) -> Value:
            if isinstance(value, Tensor | Array):
                is_known = isinstance(value, Tensor) and (value.placement is not UNKNOWN or not self.stays_on_the_cpu)
                placement = value.placement if is_known and isinstance(value, Tensor) else on_cpu
                return Tensor(m, placement, value.shape.changed_by(1), value.dtype, UNTRACKED)
            if depth and isinstance(value, Seq) and value.elements(m).exact:
                return Seq(m, "list", [self._collate(m, item, depth - 1) for item in value.elements(m).items])
            if depth and isinstance(value, Dict):
                named = {key: item for key, item in value.entries.items() if isinstance(key, str)}
                return Dict(m, {key: self._collate(m, item, depth - 1) for key, item in named.items()}, is_open=True)
            return holding(Tensor(m, on_cpu, NOT_SCALAR)) if self.stays_on_the_cpu else UNKNOWN

        return m.replace(sample, stack)


def _sample(m: Machine, dataset: Value, site: Site) -> Value:
    if isinstance(dataset, Instance) and dataset.cls and dataset.cls.find(m, "__getitem__"):
        return dataset.item(m, host_data("builtins.int"), site)
    if isinstance(dataset, Tensor):
        return dataset.elements(m).items[0]
    return dataset.sample if isinstance(dataset, _Dataset) else UNKNOWN


def _stays_on_the_cpu(m: Machine, call: Call, dataset: Value, is_default: bool) -> bool:
    """Pinning takes nothing else, and a dataset that knows of no device gives nothing else."""
    cls = dataset.cls if is_default and isinstance(dataset, Instance) else None
    if isinstance(dataset, Instance) and cls and not cls.has_unknown_base:
        words = {word for each in cls.ancestry(m) for word in each.scope.source.mentions(each.syntax)}
        holds_unplaced = any(isinstance(each, Tensor) and each.placement is UNKNOWN for each in dataset.cells.values())
        if not {"cuda", "device", "to"} & words and not holds_unplaced:
            return True
    return m.constant(call.keywords.get("pin_memory", UNKNOWN)) is True


@models("torch.utils.data.DataLoader")
def _loader(m: Machine, call: Call) -> Value:
    collate = m.narrow(call.keywords.get("collate_fn", ABSENT))
    is_default = (collate is ABSENT or is_none(collate)) and len(call.positional) < 7
    dataset = m.narrow(call.argument(0, "dataset"))
    sampler = m.narrow(call.argument(3, "sampler", NONE))
    loading.check_options(
        m, call, dataset, sampler, lambda: m.each(dataset, lambda each: _sample(m, each, call.site)), is_default
    )
    is_batched = "batch_sampler" in call.keywords or not is_none(call.argument(1, "batch_size"))
    return Loader(
        dataset if is_default and is_batched else UNKNOWN,
        sampler,
        call.site,
        _stays_on_the_cpu(m, call, dataset, is_default),
    )


@models("torch.utils.data.TensorDataset")
def _tensor_dataset(m: Machine, call: Call) -> Value:
    def row(value: Value) -> Value:
        return value.view(m, value.shape.changed_by(-1), call.site) if isinstance(value, Tensor) else UNKNOWN

    rows = [m.replace(as_tensors(m, each), row) for each in call.positional]
    return _Dataset(Seq(m, "tuple", rows, exact=not call.unseen_positional))


@models(*(f"torchvision.datasets.{name}" for name in _IMAGE_DATASETS))
def _image_dataset(m: Machine, call: Call) -> Value:
    transforms = [value for name, value in call.keywords.items() if name.endswith("transform")]
    if not transforms or not all(isinstance(each, _Transform) for each in transforms):
        return _Dataset(UNKNOWN)  # a transform of the project's own could move the image
    on_cpu = Placement(CPU, (Note(call.site, "this dataset's batches are on the CPU"),))
    classes = SCALAR, KnownDType("int64", (Note(call.site, "this dataset's labels are int64"),))
    label = (ANY_SHAPE, UNKNOWN) if "target_transform" in call.keywords else classes
    return _Dataset(Seq(m, "tuple", [Tensor(m, on_cpu, NOT_SCALAR), Tensor(m, on_cpu, *label)]))


class _Transform(Symbol):
    """One that is made only of torchvision's own."""

    __slots__ = ()


def transform(m: Machine, name: str, call: Call) -> Value:
    steps = elements_of(m, call.argument(0, "transforms")).items if name.endswith(".Compose") else ()
    return _Transform() if not name.endswith(".Lambda") and all(isinstance(s, _Transform) for s in steps) else UNKNOWN


@models("torch.utils.data.Subset")
def _subset(m: Machine, call: Call) -> Value:
    return call.argument(0, "dataset", default=UNKNOWN)


class _Progress(Symbol):
    __slots__ = ("iterable",)

    def __init__(self, iterable: Value) -> None:
        super().__init__()
        self.iterable = iterable

    def elements(self, m: Machine) -> Elements:
        return elements_of(m, self.iterable)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        return UNKNOWN


@models("tqdm.tqdm")
def _progress(m: Machine, call: Call) -> Value:
    progress = _Progress(call.argument(0, "iterable", default=UNKNOWN))
    MADE_BY.learn(progress, "tqdm.tqdm")
    return progress

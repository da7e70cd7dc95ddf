"""Datasets, transforms and loaders, and torchvision's classifiers."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, NONE, TRUE, UNKNOWN, Const, Definite, Elements, Value, is_none
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.shapes.faults import ShapeFault
from torchlint.shapes.fitting import Misfit
from torchlint.shapes.highest import Highest
from torchlint.shapes.knowledge import knowledge
from torchlint.shapes.operations import spatial
from torchlint.shapes.shape import Shape, any_shape
from torchlint.shapes.sizes import BatchSize, Size, Variable, differ, is_every_sample, unknown
from torchlint.shapes.values.applying import Operation, Rule, apply, record
from torchlint.shapes.values.lists import Run
from torchlint.shapes.values.methods import Tensor, length_of, new_tensor
from torchlint.shapes.values.modules import Layer, Module
from torchlint.shapes.values.numbers import Number, is_scalar, size_of
from torchlint.shapes.values.tensors import Shaped


class Image(Symbol):
    """A PIL image, with the tensor that it would become."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Shaped) -> None:
        super().__init__()
        self.tensor = tensor


class Transform(Layer):
    """One of torchvision's, which take a tensor or an image."""

    __slots__ = ()

    def forward(self, m: Machine, call: Call) -> Value:
        def transformed(given: Value) -> Value:
            if isinstance(given, Shaped) and not given.is_array and self.spec.sizes != ("to_tensor",):
                return Layer.forward(self, m, Call(call.site, [given], is_written=False))
            tensor = given.tensor if isinstance(given, Image) else new_tensor(any_shape(), call.site, self.name)
            if self.spec.sizes == ("to_tensor",):
                return tensor
            result = Layer.forward(self, m, Call(call.site, [tensor], is_written=False))
            return Image(result) if isinstance(result, Shaped) else UNKNOWN

        return m.each(m.narrow(call.argument(0)), transformed) if len(call.values()) == 1 else UNKNOWN


class _Label(Number):
    """That of each sample in turn."""

    __slots__ = ("highest",)

    def __init__(self, highest: int) -> None:
        super().__init__(unknown())
        self.highest = Highest(highest)


def _takes_every_sample(key: Value) -> bool:
    return isinstance(key, Number) and is_every_sample(key.size)


def sample_of(m: Machine, samples: Value, key: Value) -> Value | None:
    """Where a loader goes through a list, its first item is one that the model gets."""
    if not _takes_every_sample(key) or not isinstance(samples, Seq) or not (items := samples.elements(m).items):
        return None
    labels = [each for each in map(m.constant, items) if type(each) is int]
    if len(labels) == len(items):
        return _Label(max(labels))
    first = m.narrow(items[0])
    return first if isinstance(first, Shaped | Seq | Dict) else None


class Dataset(Definite):
    """Rows of some tensors, images with their labels, or a part of another dataset."""

    __slots__ = ("columns", "is_picked", "length", "whole")

    def __init__(self, columns: Sequence[Value] = (), length: Value = UNKNOWN, whole: Value | None = None) -> None:
        self.columns = columns
        self.length = length
        self.whole = whole
        self.is_picked = False  # its rows are chosen and not drawn, so it may lack a label

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        if self.whole:
            index = key if _takes_every_sample(key) and not self.is_picked else Number(unknown())
            return m.item(self.whole, index, site) if is_scalar(key) else UNKNOWN
        return Seq(m, "tuple", [m.item(each, key, site) for each in self.columns]) if self.columns else UNKNOWN

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        self.columns, self.length, self.whole = (), UNKNOWN, None

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "tensors":
            m.escape(*self.columns)
        return self.whole if self.whole and name == "dataset" else UNKNOWN

    def elements(self, m: Machine) -> Elements:
        return Elements([self.item(m, Number(unknown()), m.statement)], exact=False)


class _Images(Dataset):
    __slots__ = ("made_by", "spec")

    made_by: Call
    spec: Spec

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        if not self.columns:
            return UNKNOWN
        channels, *numbers = map(int, self.spec.sizes[1:])
        sizes: Sequence[Size] = numbers[:2] or (unknown(), unknown())
        image: Value = Image(new_tensor(Shape((channels, *sizes)), self.made_by.site, f"`{self.spec.short_name}`"))
        transform = m.narrow(self.columns[0])
        if transform is not ABSENT and not is_none(transform):
            image = m.call(transform, Call(site, [image], is_written=False))
        label: Value = Number(unknown())
        if "target_transform" in self.made_by.keywords:
            label = UNKNOWN
        elif numbers[2:] and _takes_every_sample(key):
            label = _Label(numbers[2] - 1)
        return Seq(m, "tuple", [image, label])

    def attribute(self, m: Machine, name: str) -> Value:
        if name in ("data", "targets", "transform"):  # it may be about to be changed in place
            self.columns, self.length = (), UNKNOWN
        return UNKNOWN


def image_dataset(m: Machine, spec: Spec, call: Call) -> Value:
    position = 1 if len(spec.sizes) == 2 else 2
    if len(call.positional) > position + 1 or "loader" in call.keywords or call.unseen_keywords:
        return UNKNOWN
    lengths, is_for_training = spec.sizes[5:], m.constant(call.argument(1, "train", TRUE))
    length = lengths[not is_for_training] if lengths and isinstance(is_for_training, bool) else None
    dataset = _Images([call.argument(position, "transform")], Const(int(length)) if length else UNKNOWN)
    dataset.made_by, dataset.spec = call, spec
    return dataset


def tensor_dataset(m: Machine, spec: Spec, call: Call) -> Value:
    if call.unseen_positional or not call.positional:
        return UNKNOWN
    lengths = [length_of(m, each) if isinstance(each, Shaped) else UNKNOWN for each in map(m.narrow, call.positional)]
    first, *others = (size_of(m, each) for each in lengths)
    if (other := next((each for each in others if differ(first, each)), None)) is not None and not knowledge(m).quiet:
        message = f"`TensorDataset` needs tensors of one length, and gets {first} and {other}"
        misfit = Misfit("operands", message, "put the samples on axis 0 of each", raises="AssertionError")
        record(m, ShapeFault(m.scene(call.site), misfit, "", (), None, None, ()))
    return Dataset(call.positional, lengths[0])


def subset(m: Machine, spec: Spec, call: Call) -> Value:
    dataset = Dataset(whole=call.argument(0, "dataset", UNKNOWN))
    dataset.is_picked = True
    return dataset


def length_of_dataset(m: Machine, dataset: Value, site: Site) -> Value:
    if isinstance(dataset, Instance) and dataset.cls and dataset.cls.find(m, "__len__"):
        return dataset.call_method(m, "__len__", Call(site, is_written=False))
    if isinstance(dataset, Seq) and dataset.elements(m).exact:
        return Const(len(dataset.elements(m).items))
    return dataset.length if isinstance(dataset, Dataset) else UNKNOWN


def random_split(m: Machine, spec: Spec, call: Call) -> Value:
    lengths, exact = m.narrow(call.argument(1, "lengths")).elements(m)
    whole = call.argument(0, "dataset", UNKNOWN)
    return Seq(m, "list", [Dataset((), each, whole) for each in lengths]) if exact else UNKNOWN


class Loader(Definite):
    __slots__ = ("is_changed", "made_by")

    def __init__(self, call: Call) -> None:
        self.made_by = call
        self.is_changed = False

    def attribute(self, m: Machine, name: str) -> Value:
        position = {"dataset": 0, "batch_size": 1}.get(name)
        return UNKNOWN if position is None else self.made_by.argument(position, name, UNKNOWN)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        self.is_changed = True

    def elements(self, m: Machine) -> Elements:
        return self.batches(m).elements(m)

    def batches(self, m: Machine) -> Seq:
        call, size = self.made_by, m.constant(self.made_by.argument(1, "batch_size", Const(1)))
        is_plain = len(call.positional) < 4 and not call.unseen_keywords and size is not None and not self.is_changed
        if not is_plain or any(not is_none(call.keywords.get(each, NONE)) for each in ("collate_fn", "batch_sampler")):
            return Seq(m, "iterator", [], exact=False)
        dataset = m.narrow(call.argument(0, "dataset", UNKNOWN))
        if isinstance(dataset, Instance) and not _is_read_by_index(m, dataset):
            return Seq(m, "iterator", [], exact=False)
        index = Number(unknown(Variable(origin="other" if "sampler" in call.keywords else "sample")))
        row = sample_of(m, dataset, index) or m.item(dataset, index, call.site)
        return Run(m, [_collated(m, row, each, call.site) for each in self._sizes(m, dataset, size)])

    def _sizes(self, m: Machine, dataset: Value, size: object) -> list[Size]:
        if type(size) is not int or size < 1:
            return [unknown(Variable("batch", "batch"))]
        count = m.constant(length_of_dataset(m, dataset, self.made_by.site))
        keeps_the_last = m.constant(self.made_by.keywords.get("drop_last", FALSE)) is False
        if type(count) is not int or not keeps_the_last or "sampler" in self.made_by.keywords:
            return [BatchSize(size)]
        return [BatchSize(each) for each in dict.fromkeys((min(size, count), count % size)) if each]


def _is_read_by_index(m: Machine, dataset: Instance) -> bool:
    cls = dataset.cls
    return cls is not None and isinstance(cls.find(m, "__getitem__"), Function) and not cls.find(m, "__getitems__")


def _collated(m: Machine, row: Value, size: Size, site: Site) -> Value:
    def collate(value: Value) -> Value:
        if isinstance(value, Shaped):
            shape = value.shape(m)
            batch = any_shape(*shape.sizes) if shape.lead else shape._replace(sizes=(size, *shape.sizes), layout=None)
            return new_tensor(batch, site, "the loader", value.history)
        if isinstance(value, Number) and is_scalar(value):
            highest = value.highest if isinstance(value, _Label) else None
            return new_tensor(Shape((size,), None, None, "integers" if highest else None, highest), site, "the loader")
        if isinstance(value, Seq) and value.elements(m).exact:
            return Seq(m, "list", [_collated(m, each, size, site) for each in value.elements(m).items])
        if isinstance(value, Dict):
            entries = {
                key: _collated(m, each, size, site) for key, each in value.entries.items() if isinstance(key, str)
            }
            return Dict(m, entries, is_open=value.is_open or len(entries) < len(value.entries))
        return UNKNOWN

    return m.replace(m.narrow(row), collate)


class Classifier(Module):
    """Layers that can't be seen, between a convolution of three channels and a linear head."""

    __slots__ = ("built_by", "features", "head")

    def __init__(self, m: Machine, spec: Spec, call: Call) -> None:
        super().__init__(m, None, call.site)
        self.built_by, self.head, self.features = call, spec.sizes[1], int(spec.sizes[2])
        head = Layer(m, None, spec_of("torch.nn.Linear"), call.site)
        classes = call.argument(None, "num_classes", Const(1000))
        head.build(m, Call(call.site, [Const(self.features), classes], is_written=False))
        self.cells[self.head] = head

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        self.alter(m)
        return UNKNOWN

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if name != self.head:
            self.alter(m)
        super().set_attribute(m, name, value)

    def forward(self, m: Machine, call: Call) -> Value:
        backbone = Call(self.built_by.site, [Const(self.features)], is_written=False)
        features = apply(m, Operation(Rule(spatial.backbone), "this model", call, Tensor, backbone))
        return m.call(self.attribute(m, self.head), Call(call.site, [features], is_written=False))

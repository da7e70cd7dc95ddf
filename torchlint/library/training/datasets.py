"""Datasets and samplers."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, TRUE, UNKNOWN, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.facts import MADE_BY, Fact
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import world
from torchlint.library.tensor.arrays import host_data
from torchlint.library.tensor.tensors import Tensor, as_tensors
from torchlint.library.tensor.unseen_results import accelerated_argument

SAMPLER_MADE_AT = Fact[Site]()


class Dataset(Symbol):
    __slots__ = ("sample",)

    def __init__(self, sample: Value) -> None:
        super().__init__()
        self.sample = sample
        self.excluded = (None,)


def sample_of(m: Machine, dataset: Value, site: Site) -> Value:
    if isinstance(dataset, Instance) and dataset.cls and dataset.cls.find(m, "__getitem__"):
        return dataset.item(m, host_data("builtins.int"), site)
    if isinstance(dataset, Tensor):
        return dataset.elements(m).items[0]
    return dataset.sample if isinstance(dataset, Dataset) else UNKNOWN


def _tensor_dataset(m: Machine, call: Call) -> Value:
    def row(value: Value) -> Value:
        return value.view(m, value.shape.changed_by(-1), call.site) if isinstance(value, Tensor) else UNKNOWN

    rows = [m.replace(as_tensors(m, each), row) for each in call.positional]
    world(m).keeps_data_on_a_device |= accelerated_argument(m, call) is not UNKNOWN
    return Dataset(Seq(m, "tuple", rows, exact=not call.unseen_positional))


class DistributedSampler(Symbol):
    __slots__ = ("may_be_told_the_epoch", "scene", "shuffles")

    def __init__(self, m: Machine, call: Call) -> None:
        super().__init__()
        self.scene = m.scene(call.site)
        self.may_be_told_the_epoch = False
        is_seeded_anew = bool(m.passes) and call.named("seed") is not ABSENT
        self.shuffles = NEVER if is_seeded_anew else m.truth(call.named("shuffle", TRUE))
        self.excluded = (None,)
        MADE_BY.learn(self, "torch.utils.data.DistributedSampler")

    def truth(self, m: Machine) -> Guard:
        return ALWAYS

    def forget(self, m: Machine) -> None:
        """A call of one of its methods, such as `set_epoch`, ends here too."""
        self.may_be_told_the_epoch = True


def _sampler(m: Machine, spec: Spec, call: Call) -> Value:
    sampler = Symbol()
    sampler.excluded = (None, "", 0)
    SAMPLER_MADE_AT.learn(sampler, call.site)
    return sampler


def _split(m: Machine, call: Call) -> Value:
    dataset, (lengths, exact) = call.argument(0, "dataset", UNKNOWN), elements_of(m, call.argument(1, "lengths"))
    return Seq(m, "list", [dataset] * len(lengths)) if exact else UNKNOWN


def register(registry: Registry) -> None:
    registry.function(_split, "torch.utils.data.random_split")
    registry.function(_tensor_dataset, "torch.utils.data.TensorDataset")
    registry.function(DistributedSampler, "torch.utils.data.DistributedSampler")
    registry.family(_sampler, "sampler")

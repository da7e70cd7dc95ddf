"""`DataLoader`, as far as it decides where a batch is."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Elements, Value, is_none
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.comparisons import compare
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, record
from torchlint.library.core.world import publish
from torchlint.library.events import Called
from torchlint.library.facts.devices import CPU, Placement
from torchlint.library.facts.gradients import UNTRACKED
from torchlint.library.facts.shapes import NOT_SCALAR
from torchlint.library.facts.unseen_code import chooses_devices
from torchlint.library.tensor.arrays import Array
from torchlint.library.tensor.tensors import Tensor, holding
from torchlint.library.training.datasets import sample_of

_DATASET_LIBRARIES = ("datasets.", "torchaudio.datasets.")


class Loader(Symbol):
    __slots__ = ("dataset", "has_workers", "made_with", "pins", "sample", "sampler", "site", "stays_on_the_cpu")

    def __init__(self, dataset: Value, sampler: Value, call: Call, stays_on_the_cpu: bool) -> None:
        super().__init__()
        self.dataset = dataset
        self.sampler = sampler
        self.made_with = call
        self.site = call.site
        self.stays_on_the_cpu = stays_on_the_cpu
        self.has_workers = self.pins = NEVER
        self.sample: Value = UNKNOWN  # what a worker gives, or what is pinned
        self.excluded = (None,)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if name == "collate_fn":
            self.dataset, self.stays_on_the_cpu = UNKNOWN, False
        super().set_attribute(m, name, value)

    def start(self, m: Machine) -> None:
        publish(m, Called("__iter__", self.made_with, self))
        for guard, sampler in m.alternatives(self.sampler):
            record(m, Act.ITERATE, m.statement, sampler, target=self, guard=guard)

    def elements(self, m: Machine) -> Elements:
        self.start(m)
        return Elements(
            [m.each(self.dataset, lambda dataset: self._collate(m, sample_of(m, dataset, self.site), 2))], False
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


def _stays_on_the_cpu(m: Machine, call: Call, dataset: Value, has_a_plain_collate: bool) -> bool:
    """Pinning takes nothing else, and a dataset and a `collate_fn` that know of no device give nothing else."""
    cls = dataset.cls if has_a_plain_collate and isinstance(dataset, Instance) else None
    if isinstance(dataset, Instance) and cls and not cls.has_unknown_base:
        holds_unplaced = any(isinstance(each, Tensor) and each.placement is UNKNOWN for each in dataset.cells.values())
        if not any(map(chooses_devices, cls.code(m))) and not holds_unplaced:
            return True
    is_a_librarys = has_a_plain_collate and (MADE_BY.of(dataset) or "").startswith(_DATASET_LIBRARIES)
    return is_a_librarys or m.constant(call.named("pin_memory")) is True


def _loader(m: Machine, call: Call) -> Value:
    collate = m.narrow(call.named("collate_fn")) if call.passes("collate_fn") else ABSENT
    is_default = collate is ABSENT or is_none(collate)
    dataset = m.narrow(call.named("dataset"))
    is_batched = call.passes("batch_sampler") or not is_none(call.named("batch_size"))
    has_a_plain_collate = is_default or (
        isinstance(collate, Function) and not any(map(chooses_devices, collate.code.with_its_callees()))
    )
    loader = Loader(
        dataset if is_default and is_batched else UNKNOWN,
        m.narrow(call.named("sampler", NONE)),
        call,
        _stays_on_the_cpu(m, call, dataset, has_a_plain_collate),
    )
    if call.passes("num_workers"):
        loader.has_workers = compare(m, call.named("num_workers"), ">", Const(0))
    if is_default and call.passes("pin_memory"):
        loader.pins = m.truth(call.named("pin_memory"))
    if (loader.has_workers, loader.pins) != (NEVER, NEVER):
        loader.sample = m.each(dataset, lambda each: sample_of(m, each, call.site))
    publish(m, Called("__init__", call, loader))
    return loader


def register(registry: Registry) -> None:
    registry.function(_loader, "torch.utils.data.DataLoader")

"""The options of a `DataLoader`, against its dataset and its sampler."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, FALSE, NONE, TRUE, Const, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.comparisons import compare
from torchlint.flow.values.containers import Container
from torchlint.flow.values.facts import MADE_BY, Fact
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.places import Placement, cases, off_the_cpu
from torchlint.library.step_order import Misordered
from torchlint.library.tensors import Tensor, as_tensors
from torchlint.library.timeline import Act, Timeline, reviews
from torchlint.library.world import models
from torchlint.source import tree

SAMPLER_MADE_AT = Fact[Site]()
_ITERABLE = "torch.utils.data.IterableDataset"
_STARTS_AFRESH = {"spawn", "forkserver", "multiprocessing_context"}
_MAY_SHARD = {"get_worker_info", "worker_init_fn", "random", "randint", "rand", "randn", "shuffle", "choice"}
_GENERATORS = ("numpy.random.default_rng", "numpy.random.RandomState", "random.Random")


@dataclass(frozen=True)
class ShuffleRefused(Event):
    shuffles: Guard
    guard: Guard
    ordered_by: Note
    is_sampler: bool
    shuffle: Site | None
    sampler: Site | None


@dataclass(frozen=True)
class GpuDataLoaded(Event):
    guard: Guard
    placement: Placement
    option_guard: Guard
    is_pinned: bool  # else it is read by workers


@dataclass(frozen=True)
class WorkersRepeatEachOther(Event):
    guard: Guard
    cause: Note
    is_generator: bool


@dataclass(frozen=True)
class EpochNeverSet(Misordered):
    guard: Guard


class DistributedSampler(Symbol):
    __slots__ = ("may_be_told_the_epoch", "scene", "shuffles")

    def __init__(self, m: Machine, call: Call) -> None:
        super().__init__()
        self.scene = m.scene(call.site)
        self.may_be_told_the_epoch = False
        is_seeded_anew = bool(m.passes) and call.argument(4, "seed") is not ABSENT
        self.shuffles = NEVER if is_seeded_anew else m.truth(call.argument(3, "shuffle", TRUE))
        self.excluded = (None,)
        MADE_BY.learn(self, "torch.utils.data.DistributedSampler")

    def truth(self, m: Machine) -> Guard:
        return ALWAYS

    def forget(self, m: Machine) -> None:
        """A call of one of its methods, such as `set_epoch`, ends here too."""
        self.may_be_told_the_epoch = True


@models("torch.utils.data.DistributedSampler")
def _distributed_sampler(m: Machine, call: Call) -> Value:
    return DistributedSampler(m, call)


@models(
    *(f"torch.utils.data.{kind}Sampler" for kind in ("Random", "Sequential", "SubsetRandom", "WeightedRandom", "Batch"))
)
def _sampler(m: Machine, call: Call) -> Value:
    sampler = Symbol()
    sampler.excluded = (None, "", 0)
    SAMPLER_MADE_AT.learn(sampler, call.site)
    return sampler


def check_options(
    m: Machine, call: Call, dataset: Value, sampler: Value, sample: Callable[[], Value], collates: bool
) -> None:
    _check_order(m, call, dataset, sampler)
    workers = compare(m, call.argument(5, "num_workers", Const(0)), ">", Const(0))
    pins = m.truth(call.argument(None, "pin_memory", FALSE)) if collates and "pin_memory" in call.keywords else NEVER
    if "num_workers" not in call.keywords and len(call.positional) < 6:
        workers = NEVER
    for guard, each in (
        cases(m, dataset, Instance) if workers != NEVER and "worker_init_fn" not in call.keywords else ()
    ):
        several = compare(m, call.argument(5, "num_workers"), ">", Const(1))
        if repeated := _repetition(m, each):
            m.emit(WorkersRepeatEachOther(m.scene(call.site), m.logic.both(guard, several), *repeated))
    if _STARTS_AFRESH & m.source.mentions():
        workers = NEVER
    for guard, tensor in _tensors_in(m, sample(), 2) if (workers, pins) != (NEVER, NEVER) else ():
        for when, placement in cases(m, tensor.placement, Placement):
            away = m.logic.all_of(guard, when, off_the_cpu(m, placement.place))
            for option, is_pinned in ((pins, True), (workers, False)):
                m.emit(GpuDataLoaded(m.scene(call.site), away, placement, option, is_pinned))


def _check_order(m: Machine, call: Call, dataset: Value, sampler: Value) -> None:
    shuffle = call.argument(2, "shuffle", FALSE)
    shuffles = m.when(shuffle, lambda each: each.truth(m) if isinstance(each, Const) else NEVER)
    sites = call.site_of(2, "shuffle"), call.site_of(3, "sampler")
    for given in (sampler, call.keywords.get("batch_sampler", NONE)) if shuffles != NEVER else ():
        for guard, each in m.alternatives(given):
            made = each.scene.site if isinstance(each, DistributedSampler) else SAMPLER_MADE_AT.of(each)
            if made or (isinstance(each, Instance) and each.cls):
                note = Note(made or sites[1] or call.site, "this sampler decides the order")
                m.emit(
                    ShuffleRefused(
                        m.scene(call.site),
                        shuffles,
                        guard,
                        note,
                        True,
                        sites[0],
                        sites[1] if given is sampler else None,
                    )
                )
    for guard, each in cases(m, dataset, Instance) if shuffles != NEVER else ():
        if each.cls and _ITERABLE in each.cls.external_bases:
            note = Note(Site(each.cls.scope.source, each.cls.syntax), "an iterable dataset decides its own order")
            m.emit(ShuffleRefused(m.scene(call.site), shuffles, guard, note, False, sites[0], None))


def _repetition(m: Machine, dataset: Instance) -> tuple[Note, bool] | None:
    if dataset.cls is None or dataset.cls.has_unknown_base:
        return None
    words = {word for cls in dataset.cls.ancestry(m) for word in cls.scope.source.mentions(cls.syntax)}
    method = dataset.cls.find(m, "__iter__" if _ITERABLE in dataset.cls.external_bases else "__getitem__")
    if not isinstance(method, Function) or "get_worker_info" in method.scope.source.mentions():
        return None
    if method.syntax.name == "__iter__":
        # A stream that it is handed may shard itself.
        loops = (each for each in method.syntax.walk() if isinstance(each, tree.For | tree.Clause))
        is_self_contained = not any(isinstance(each, Instance) for each in dataset.cells.values()) and any(
            method.scope.source.mentions(loop.iterable) & {"range"} or "open" in words for loop in loops
        )
        shards = _MAY_SHARD & words or not is_self_contained or len(dataset.cls.external_bases) > 1
        return None if shards else (Note(method.site, "every worker runs all of this"), False)
    used = method.scope.source.mentions(method.syntax)
    for name, value in dataset.cells.items():
        stores = method.scope.source.module.attribute_stores.get(str(name), ())
        is_a_generator = MADE_BY.of(value) in _GENERATORS
        if (
            is_a_generator
            and _draws(dataset, method, name)
            and len(stores) == 1
            and "seed" not in used
            and stores[0].value
        ):
            return Note(method.site.at(stores[0].value), "every worker gets a copy of this generator"), True
    return None


def _draws(dataset: Instance, method: Function, generator: object) -> bool:
    """Whether the method uses the generator, other than under a setting that this dataset has off."""
    source = method.scope.source
    off = {name for name, value in dataset.cells.items() if isinstance(value, Const) and not value.value}
    uses = (each for each in method.syntax.walk() if isinstance(each, tree.Attribute) and each.name == generator)
    branches = ([each for each in source.ancestors(use) if isinstance(each, tree.If | tree.IfExp)] for use in uses)
    return any(not any(off & source.mentions(each.test) for each in around) for around in branches)


def _tensors_in(m: Machine, value: Value, depth: int) -> Iterator[tuple[Guard, Tensor]]:
    for guard, each in m.alternatives(as_tensors(m, value)):
        if isinstance(each, Tensor):
            yield guard, each
        elif isinstance(each, Container) and depth:
            for item in getattr(each, "entries", {}).values() or each.elements(m).items:
                yield from ((m.logic.both(guard, when), tensor) for when, tensor in _tensors_in(m, item, depth - 1))


@reviews
def _epoch_never_set(timeline: Timeline) -> Iterator[Event]:
    for epoch in timeline.of(Act.ITERATE):
        sampler = epoch.subject
        if not isinstance(sampler, DistributedSampler) or all(each.loop.is_unrolled for each in epoch.passes):
            continue
        sources = {timeline.m.source, *(site.source for site in (epoch.site, sampler.scene.site, *epoch.scene.callers))}
        is_set = any("set_epoch" in source.mentions() for source in (*sources, epoch.passes[-1].loop.site.source))
        later = [each for each in timeline.between(epoch, None, Act.BACKWARD, Act.ITERATE) if each.site != epoch.site]
        is_unseen = sampler.may_be_told_the_epoch or any(each.name == "set_epoch" for each in timeline.of(Act.UNSEEN))
        computes_gradients = later and later[0].act is Act.BACKWARD and len(later[0].passes) > len(epoch.passes)
        trains = computes_gradients and timeline.next(later[0], Act.STEP, Act.SCALER_STEP, Act.UNSEEN)
        if trains and not is_set and not is_unseen:
            trace = (Note(epoch.passes[-1].loop.site, "every pass of this loop gets the same order"),)
            yield EpochNeverSet(sampler.scene, trace, timeline.logic.both(sampler.shuffles, epoch.guard))

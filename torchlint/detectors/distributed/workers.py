"""What a loader's workers, and its pinning, do with a dataset."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchlint.detectors.distributed.samplers import ITERABLE_DATASET
from torchlint.flow.events import Event, Note
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Const, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.comparisons import compare
from torchlint.flow.values.containers import Container
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.functions import Function
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.facts.devices import Placement, off_the_cpu
from torchlint.library.facts.lookup import cases
from torchlint.library.tensor.tensors import Tensor, as_tensors
from torchlint.library.training.data_loaders import Loader
from torchlint.source import tree
from torchlint.source.references import Code, imported_names

_CHOOSE_THE_START = [
    f"{module}.{name}"
    for module in ("multiprocessing", "torch.multiprocessing")
    for name in ("set_start_method", "get_context")
]
_GENERATORS = ("numpy.random.default_rng", "numpy.random.RandomState", "random.Random")


class GpuDataLoaded(Event):
    guard: Guard
    placement: Placement
    option_guard: Guard
    is_pinned: bool  # else it is read by workers


class WorkersRepeatEachOther(Event):
    guard: Guard
    cause: Note
    is_generator: bool


def _loader_made(m: Machine, event: Called) -> None:
    loader, call = event.receiver, event.call
    if not isinstance(loader, Loader):
        return
    if loader.has_workers != NEVER and not call.passes("worker_init_fn"):
        for guard, dataset in cases(m, call.named("dataset"), Instance):
            several = compare(m, call.named("num_workers"), ">", Const(1))
            if (repeated := _repetition(m, dataset)) and not _asks_for_its_worker(m):
                m.emit(WorkersRepeatEachOther(m.scene(call.site), m.logic.both(guard, several), *repeated))
    forks = NEVER if _may_spawn(m.code(m.source)) else loader.has_workers
    for guard, tensor in _tensors_in(m, loader.sample, 2):
        for when, placement in cases(m, tensor.placement, Placement):
            away = m.logic.all_of(guard, when, off_the_cpu(m, placement.place))
            for option, is_pinned in ((loader.pins, True), (forks, False)):
                m.emit(GpuDataLoaded(m.scene(call.site), away, placement, option, is_pinned))


def _may_spawn(file: Code) -> bool:
    """A worker that is started afresh, and not forked, can use the GPU."""
    choices = (each for name in _CHOOSE_THE_START for each in file.references(name))
    for choice in choices:
        match file.source.parents[choice]:
            case tree.Call(_, [tree.Argument(tree.Constant("fork")), *_]):
                continue
        return True
    return file.refers_to("torch.multiprocessing.spawn") or file.passes("multiprocessing_context")


def _asks_for_its_worker(m: Machine) -> bool:
    """In the checked file, or in any that it imports. One of those may hand the function on under another name."""
    resolver, function = m.importer.resolver, "torch.utils.data.get_worker_info"
    sources = (m.source, *filter(None, map(resolver.source, resolver.imported_files)))
    return any(
        m.code(each).refers_to(function) or function in imported_names(each, re.compile("get_worker_info"))
        for each in sources
    )


def _is_random(code: Code) -> bool:
    """Then each worker may well give other samples."""
    draws = ("random", "randint", "rand", "randn", "shuffle", "choice")
    return code.calls(*draws) or code.refers_to("random", "numpy.random", *(f"torch.{each}" for each in draws))


def _repetition(m: Machine, dataset: Instance) -> tuple[Note, bool] | None:
    if dataset.cls is None or dataset.cls.has_unknown_base:
        return None
    code = dataset.cls.code(m)
    method = dataset.cls.find(m, "__iter__" if ITERABLE_DATASET in dataset.cls.external_bases else "__getitem__")
    if not isinstance(method, Function):
        return None
    if method.syntax.name == "__iter__":
        # A stream that it is handed may shard itself.
        loops = (each for each in method.syntax.walk() if isinstance(each, tree.For | tree.Clause))
        opens_a_file = any(
            each.refers_to("builtins.open", "gzip.open", "io.open") or each.calls("open") for each in code
        )
        is_self_contained = not any(isinstance(each, Instance) for each in dataset.cells.values()) and any(
            opens_a_file or method.site.at(loop.iterable).code.refers_to("builtins.range") for loop in loops
        )
        shards = any(map(_is_random, code)) or not is_self_contained or len(dataset.cls.external_bases) > 1
        return None if shards else (Note(method.site, "every worker runs all of this"), False)
    for name, value in dataset.cells.items():
        stores = method.scope.source.module.attribute_stores.get(str(name), ())
        is_a_generator = MADE_BY.of(value) in _GENERATORS
        if (
            is_a_generator
            and _draws(dataset, method, name)
            and len(stores) == 1
            and not method.code.calls("seed")
            and stores[0].value
        ):
            return Note(method.site.at(stores[0].value), "every worker gets a copy of this generator"), True
    return None


def _draws(dataset: Instance, method: Function, generator: object) -> bool:
    """Whether the method uses the generator, other than under a setting that this dataset has off."""
    off = [str(name) for name, value in dataset.cells.items() if isinstance(value, Const) and not value.value]
    uses = (each for each in method.syntax.walk() if isinstance(each, tree.Attribute) and each.name == generator)
    return any(not any(test.accesses_own(name) for test in method.site.at(use).tests for name in off) for use in uses)


def _tensors_in(m: Machine, value: Value, depth: int) -> Iterator[tuple[Guard, Tensor]]:
    for guard, each in m.alternatives(as_tensors(m, value)):
        if isinstance(each, Tensor):
            yield guard, each
        elif isinstance(each, Container) and depth:
            for item in getattr(each, "entries", {}).values() or each.elements(m).items:
                yield from ((m.logic.both(guard, when), tensor) for when, tensor in _tensors_in(m, item, depth - 1))


def register(registry: Registry) -> None:
    registry.on(Called, _loader_made, "__init__")

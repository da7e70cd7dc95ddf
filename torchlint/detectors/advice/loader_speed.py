"""Loaders that keep a model waiting: slow samples without workers, and asynchronous copies without pinning."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchlint.detectors.advice.fresh_moves import SENDS
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, Value
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, Timeline
from torchlint.library.events import Called, review
from torchlint.library.facts.devices import Placement, placement_of
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.unseen_code import chooses_devices
from torchlint.library.training.data_loaders import Loader
from torchlint.source import tree
from torchlint.source.references import dotted_names

_IMAGES = "torchvision.datasets."
_READS_A_FILE = frozenset("open imread read_image decode_image read_video load loadmat loadtxt read_csv".split())


class LoaderStalls(Event):
    """The scene is the making of the loader, which lacks `option`."""

    option: str
    guard: Guard
    why: Note


def _loader_made(m: Machine, event: Called) -> None:
    call = event.call
    if call.named("num_workers") is ABSENT:
        for guard, dataset in m.alternatives(call.argument(0, "dataset")):
            if why := _work_for_each_sample(m, dataset, call.site_of(0, "dataset") or call.site):
                m.emit(LoaderStalls(m.scene(call.site), "num_workers", guard, why))


def _work_for_each_sample(m: Machine, dataset: Value, written: Site) -> Note | None:
    """Workers only slow down a dataset that indexes what is in memory."""
    if isinstance(dataset, Instance):
        return _file_read(m, dataset.cls) if dataset.cls else None
    if not isinstance(dataset, Symbol):
        return None
    makers = [str(MADE_BY.of(dataset))]
    sample = getattr(dataset, "sample", None)
    for image in sample.elements(m).items[:1] if isinstance(sample, Seq) else ():
        notes = (note for _, each in cases(m, placement_of(m, image), Placement) for note in each.trace)
        makers += (m.external_calls.get(note.site.node, "") for note in notes)
    is_images = any(each.startswith(_IMAGES) for each in makers)
    return Note(written, "this dataset prepares its images one by one") if is_images else None


def _file_read(m: Machine, cls: Class) -> Note | None:
    method = cls.find(m, "__getitem__")
    if not isinstance(method, Function):
        return None
    if any(map(chooses_devices, cls.code(m))):  # which would fail in a worker
        return None
    source = method.scope.source
    for node in method.syntax.walk():
        for name in dotted_names(source, node.func) if isinstance(node, tree.Call) and node.arguments else ():
            if name.rpartition(".")[2] in _READS_A_FILE and m.importer.resolver.origins(source, name):
                return Note(method.site.at(node), "a file is read for each sample")
    return None


def _unpinned(timeline: Timeline) -> Iterator[Event]:
    for started in timeline.of(Act.ITERATE):
        loop = started.site
        if not isinstance(loop.node, tree.For) or not loop.code.passes("non_blocking"):
            continue
        loader, sent = started.target, _sent_without_waiting(loop, loop.node)
        if (
            isinstance(loader, Loader)
            and sent
            and isinstance(loader.site.node, tree.Call)
            and not _may_pin(loader.site.node)
        ):
            scene = replace(started.scene, site=loader.site)
            yield LoaderStalls(scene, "pin_memory", started.guard, Note(sent, "this asks not to wait"))


def _may_pin(loader: tree.Call) -> bool:
    position = spec_of("torch.utils.data.DataLoader").parameters.index("pin_memory")
    is_positional = sum(not each.keyword for each in loader.arguments) > position
    return is_positional or any(each.star or each.keyword == "pin_memory" for each in loader.arguments)


def _sent_without_waiting(site: Site, loop: tree.For) -> Site | None:
    """A move of the loop's own variable with `non_blocking=True`."""
    if site.code.calls("pin_memory"):
        return None
    batch = site.at(loop.target).code.variables()
    for node in loop.walk():
        match node:
            case tree.Call(
                tree.Attribute(tree.Name(name) | tree.Subscript(tree.Name(name)), method),
                [*_, tree.Argument(tree.Constant(True), "non_blocking")],
            ) if name in batch and method in SENDS:
                return site.at(node)
    return None


def register(registry: Registry) -> None:
    registry.on(Called, _loader_made, "torch.utils.data.DataLoader")
    review(registry, _unpinned)

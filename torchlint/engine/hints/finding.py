"""A file's hints, from one run for devices and one for shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torchlint.config.settings import Settings
from torchlint.detectors.registration import analyze
from torchlint.engine.hints.observing import Observer, Target
from torchlint.engine.hints.wording import common_shape
from torchlint.engine.verdicts import resolver_for
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.library.facts.devices import Placement, placement_of
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor
from torchlint.project.index import Project
from torchlint.shapes.running.exploring import find_faults
from torchlint.shapes.shape import Shape
from torchlint.shapes.values.tensors import Shaped
from torchlint.source import tree
from torchlint.source.document import Location
from torchlint.source.parsing import Source
from torchlint.source.workspace import Workspace


class Hint(NamedTuple):
    cell: int | None
    location: Location  # the end of the name
    shape: str
    device: str


def hints_in(path: Path, settings: Settings, workspace: Workspace) -> tuple[list[Hint], dict[str, str]]:
    """With all that they depend on, as `Workspace.agrees_with` takes it."""
    hints = []
    if source := workspace.source(path, partial=True):
        devices, shapes = dict(_devices(source, settings, workspace)), dict(_shapes(source, settings, workspace))
        for target in sorted({*shapes, *devices}, key=lambda each: each.end):
            cell, location = source.document.cell_at(target.start).number, source.document.locate(target.end)
            hints.append(Hint(cell, location, shapes.get(target, ""), devices.get(target, "")))
    return hints, workspace.looked_at


def _shapes(source: Source, settings: Settings, workspace: Workspace) -> Iterator[tuple[Target, str]]:
    observer = Observer(source, _shapes_of)
    # One set-up is enough for a finding, but a hint must also hold for other options and numbers of layers.
    find_faults(Project(workspace, source, settings.source_roots), workspace, observer.watch, assumes_a_set_up=False)
    for target, seen in observer.general():
        shapes = [shape for each in seen for shape in each]
        in_calls = (shape for each in observer.in_calls[target] for shape in each)
        if not any(_contradicts(called, shapes) for called in in_calls) and (
            text := common_shape(shapes, source, target)
        ):
            yield target, text


def _shapes_of(m: Machine, value: Value) -> list[Shape] | None:
    options = [each for _, each in m.alternatives(value)]
    shapes = [each.shape(m) for each in options if isinstance(each, Shaped)]
    return shapes if shapes and len(shapes) == len(options) else None


def _contradicts(called: Shape, general: Sequence[Shape]) -> bool:
    """As it can when a subclass or a caller replaces what the entry point was run with."""

    def fits(shape: Shape) -> bool:
        pairs = zip(reversed(called.sizes), reversed(shape.sizes), strict=False)
        ranks_fit = called.rank is None or (called.rank >= len(shape.sizes) and shape.rank in (None, called.rank))
        return ranks_fit and all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))

    return not any(map(fits, general))


def _devices(source: Source, settings: Settings, workspace: Workspace) -> Iterator[tuple[Target, str]]:
    observer = Observer(source, _devices_of)
    analyze(source, resolver_for(source, workspace, settings), observer.watch)
    for target, seen in observer.general():
        names = {name for each in seen for name in each}
        is_part_of_a_model = isinstance(target, tree.Attribute) and names == {"cpu"}  # and is moved with it
        if not is_part_of_a_model and all(each <= names for each in observer.in_calls[target]):
            yield target, " or ".join(sorted(names, key=lambda name: (name == "cpu", name)))


def _devices_of(m: Machine, value: Value) -> set[str] | None:
    """Of a tensor, or of a model that has been moved."""
    names = set()
    for guard, option in m.alternatives(value):
        if not isinstance(option, Tensor | Module):
            return None
        with m.assuming(guard):
            holders = [each.value for each in option.holders(m)] if isinstance(option, Module) else [option]
            placements = [each for holder in holders for _, each in m.alternatives(placement_of(m, holder))]
        for each in placements:
            if not isinstance(each, Placement) or each.place.is_assumed or each.unseen_calls:
                return None
            if isinstance(option, Module) and not each.chosen:
                return None
            names.add(each.place.kind if each.place.gpu is None else f"{each.place.kind}:{each.place.gpu}")
    return names or None

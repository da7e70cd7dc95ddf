"""For TL65x and TL66x: the faults that `shapes/` finds, as one event for each rule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchlint.detectors.autograd.losses import ColumnMetVector
from torchlint.flow.events import Event
from torchlint.project.index import Project
from torchlint.shapes.faults import ShapeFault
from torchlint.shapes.fitting import Kind
from torchlint.shapes.running.exploring import find_faults
from torchlint.source.workspace import Workspace


class LayerMisfit(ShapeFault):
    pass


class WrongLayout(ShapeFault):
    pass


class ImpossibleView(ShapeFault):
    pass


class ViewAcrossStrides(ShapeFault):
    pass


class Indivisible(ShapeFault):
    pass


class OperandMisfit(ShapeFault):
    pass


class LossMisfit(ShapeFault):
    pass


class BatchTakenForSequence(ShapeFault):
    pass


class IndexPastSize(ShapeFault):
    pass


class CheckpointMisfit(ShapeFault):
    pass


_EVENTS: dict[Kind, type[ShapeFault]] = {
    "layer": LayerMisfit,
    "layout": WrongLayout,
    "view": ImpossibleView,
    "strides": ViewAcrossStrides,
    "divisor": Indivisible,
    "operands": OperandMisfit,
    "loss": LossMisfit,
    "batch first": BatchTakenForSequence,
    "index": IndexPastSize,
    "checkpoint": CheckpointMisfit,
}
SHAPE_EVENTS = (*_EVENTS.values(), ColumnMetVector)


def shape_events(project: Project, workspace: Workspace) -> Iterator[Event]:
    for fault in find_faults(project, workspace):
        scene = fault.scene
        if fault.made_at and all(each.source is not project.checked for each in (scene.site, *scene.callers)):
            scene = replace(scene, site=fault.made_at)  # `forward` is inherited from another file
        if fault.misfit.kind == "column":
            yield ColumnMetVector(scene, fault.operands[0], fault.operands[1], raises=bool(fault.misfit.raises))
        else:
            yield _EVENTS[fault.misfit.kind](**{**vars(fault), "scene": scene})

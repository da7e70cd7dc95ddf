"""Whether the device of a move may be the CPU for want of a GPU."""

from __future__ import annotations

from torchlint.flow.events import Site
from torchlint.project.devices import has_a_fallback
from torchlint.project.index import Project
from torchlint.project.placement.data import locate
from torchlint.project.slicing.backward import slicer_of
from torchlint.project.slicing.flows import Flow, argument
from torchlint.source import tree


def may_be_given_a_fallback(project: Project, move: Site) -> bool:
    """One in the file or its importers may reach it by any way. One in what it imports has to be seen to."""
    if any(map(has_a_fallback, (project.checked, *project.users(project.checked, "is_available")))):
        return True
    target = argument(move.node, 0 if move.method == "to" else None, "device") if type(move.node) is tree.Call else None
    slicer = slicer_of(project)
    slicer.begin_question()
    found = target and locate(slicer, Flow(move.at(target)), is_a_device=True)
    return bool(found and any(has_a_fallback(each.source) for each in found.on_the_cpu))

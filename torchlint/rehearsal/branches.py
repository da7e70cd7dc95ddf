"""The condition that sends some ranks to a collective, and the others past it."""

from __future__ import annotations

from torchlint.engine.presenting import step_at
from torchlint.findings import Step
from torchlint.rehearsal.places import Places
from torchlint.runtime.guest.protocol import Hang
from torchlint.source import tree


def parting_branches(hang: Hang, places: Places) -> tuple[Step, ...]:
    """The branches around the call, in the innermost frame that has any which no other rank is known to have taken."""
    elsewhere = filter(None, map(places.statement_at, hang.lines_of_the_others))
    shared = {node for site in elsewhere for node in site.source.ancestors(site.node)}
    for site in filter(None, map(places.statement_at, hang.lines)):
        around = site.source.ancestors(site.node)[1:]
        inside = around[: around.index(site.source.scope(site.node))]
        if branches := [each for each in inside if isinstance(each, tree.If) and each not in shared]:
            return tuple(step_at(site.at(each.test), "this decides which ranks get there") for each in branches)
    return ()

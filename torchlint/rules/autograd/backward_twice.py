from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.backward import GraphReused
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule("TL503", "backward-twice", "A backward pass goes through a graph that an earlier one has freed", on=GraphReused)
def check(event: GraphReused, context: Context) -> Iterator[Report]:
    scene = event.scene
    if not scene.error_is_expected and scene.is_inevitable(event.guard, event.freed_guard):
        is_next_pass = event.freed == scene.site
        yield Report(
            "error",
            "this goes back through a graph that "
            + ("the loop's previous pass" if is_next_pass else "an earlier `backward()`")
            + " has freed",
            label="raises RuntimeError",
            help="`.detach()` what is carried over, or add the losses and call `backward()` once",
            trace=(
                Note(event.made, "the graph is made here"),
                *([] if is_next_pass else [Note(event.freed, "and freed here")]),
            ),
        )

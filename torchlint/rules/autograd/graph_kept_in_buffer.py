from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.buffers import GraphKeptInBuffer
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule("TL520", "graph-kept-in-buffer", "A running statistic is updated with its graph", on=GraphKeptInBuffer)
def check(event: GraphKeptInBuffer, context: Context) -> Iterator[Report]:
    yield Report(
        "warning",
        "this update chains the graph of every step to a buffer",
        label="memory grows with each step",
        help="update it under `torch.no_grad()`, or `.detach()` the new value",
        trace=(Note(event.tracked, "autograd tracks what is computed from this"),),
    )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.unused_layers import UnusedUnderDdp
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule("TL715", "ddp-unused-parameter", "DDP waits for the gradient of a layer that is never used", on=UnusedUnderDdp)
def check(event: UnusedUnderDdp, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            f"DDP waits for a gradient of `{event.name}`, which the model never uses",
            label="the second batch raises RuntimeError",
            help="remove it or freeze it, or pass `find_unused_parameters=True`",
            trace=(Note(event.made, "nothing reads this attribute"),),
        )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.wrappers import SynchronizationLost
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL708",
    "ddp-not-synchronized",
    "A DDP model is cast after wrapping, or trained through `.module`",
    on=SynchronizationLost,
)
def check(event: SynchronizationLost, context: Context) -> Iterator[Report]:
    if event.scene.needs_no_coincidence():
        yield Report(
            "error",
            ("a cast after wrapping" if event.is_cast else "running `.module`")
            + " keeps DDP from averaging the gradients",
            label="the processes silently drift apart",
            help="cast the model before it is wrapped" if event.is_cast else "call the wrapper itself when training",
            trace=event.trace,
        )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.collectives import CollectiveOnOneRank
from torchlint.rules.rule import Context, Report, rule


@rule("TL704", "collective-on-one-rank", "Only the first process makes a collective call", on=CollectiveOnOneRank)
def check(event: CollectiveOnOneRank, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "error",
            f"only rank 0 calls `{event.name}`, which waits for all the others",
            label="hangs until the timeout",
            help="make the call in every process",
        )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.ranks import RankComparedAsText
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule(
    "TL703",
    "rank-as-string",
    "A rank from the environment is compared with a number, as a string",
    on=RankComparedAsText,
)
def check(event: RankComparedAsText, context: Context) -> Iterator[Report]:
    if event.scene.needs_no_coincidence():
        yield Report(
            "error",
            f"{quoted(event.written, 'this')} is a string once the launcher sets it, and never equals a number",
            label="gives the same answer in every process",
            help="convert it with `int()` where it is read",
            trace=(event.read,),
        )

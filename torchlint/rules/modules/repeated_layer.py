from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.structure import LayerRepeated
from torchlint.rules.rule import Context, Report, rule


@rule("TL613", "repeated-layer", "`[layer] * n` gives one layer n times", on=LayerRepeated, is_local=True)
def check(event: LayerRepeated, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "warning",
            "multiplying a list repeats the same layer, so all of these share their weights",
            label="makes one layer, and not several",
            help="build each in a comprehension; to share one on purpose, give it a name first",
        )

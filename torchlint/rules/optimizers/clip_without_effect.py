from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.step_order import ClippedInVain
from torchlint.rules.rule import Context, Report, rule


@rule("TL408", "clip-without-effect", "Gradients are clipped before `backward`, or after the step", on=ClippedInVain)
def check(event: ClippedInVain, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "error",
            "the gradients are clipped "
            + ("before they are computed" if event.is_early else "after the step has used them"),
            label="has no effect on training",
            help="clip between `backward()` and `step()`",
            trace=event.trace,
        )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.empty_weights import MetaTensorUsed
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL210", "left-on-meta", "A tensor that no checkpoint fills stays on the meta device", on=MetaTensorUsed)
def check(event: MetaTensorUsed, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.empty.guard, given=event.input_guard):
        yield Report(
            "error",
            f"{quoted(event.empty.site, 'a tensor')} is still on the meta device, and meets real data",
            label="raises RuntimeError",
            help="compute it again after loading: no checkpoint has plain attributes or `persistent=False` buffers",
            trace=event.empty.placement.trace,
        )

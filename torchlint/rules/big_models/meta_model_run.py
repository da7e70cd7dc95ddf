from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.empty_weights import EmptyModelRun
from torchlint.rules.rule import Context, Report, rule


@rule("TL206", "meta-model-run", "A model on the meta device is run on real data", on=EmptyModelRun)
def check(event: EmptyModelRun, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.guard, given=event.input_guard):
        yield Report(
            "error",
            "a model on the meta device has no weights, and is run on real data",
            label="raises, or gives a result that means nothing",
            help="load weights with `assign=True` first; to infer shapes, make the input on the meta device too",
            trace=event.placement.trace,
        )

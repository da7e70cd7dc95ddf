from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.fresh_layers import LayerMadeInForward
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL620", "layer-made-in-forward", "`forward` makes a new layer on every call", on=LayerMadeInForward, is_local=True
)
def check(event: LayerMadeInForward, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "error" if event.has_random_weights else "warning",
            "this layer is made anew on every call of `forward`",
            label="so its weights are random each time" if event.has_random_weights else "so `eval()` never reaches it",
            help="make it once, in `__init__`",
        )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.checkpoints.loads import CheckpointRead, WeightsRestored
from torchlint.detectors.checkpoints.saves import Content
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL302",
    "wrapper-prefix-mismatch",
    "Weights are saved through a wrapper and loaded without it, or the reverse",
    on=WeightsRestored,
)
def check(event: WeightsRestored, context: Context) -> Iterator[Report]:
    source = event.source
    contents = source.contents(context.analysis) if isinstance(source, CheckpointRead) else [source]
    if all(each.prefix is not None for each in contents) and len({each.note for each in contents}) == 1:
        contents = _when_an_option_wraps(contents, event, context) or contents
    saved, expected = {each.prefix for each in contents}, set(event.prefixes)
    if (
        not saved
        or None in saved | expected
        or saved & expected
        or event.scene.handlers
        or not (event.is_presumed or event.scene.needs_no_coincidence())
    ):
        return
    has, needs = (f"the prefix `{each}`" if each else "no prefix" for each in (contents[0].prefix, event.prefixes[0]))
    yield Report(
        "warning" if event.is_presumed else "error",
        f"the saved keys have {has}, but the model expects {needs}",
        label="raises RuntimeError" if event.is_strict else "silently loads nothing",
        help="save and load the model inside the wrapper: `model.module`, or the model before `torch.compile`",
        trace=tuple(each.note for each in contents[:1] if each.note),
    )


def _when_an_option_wraps(contents: list[Content], event: WeightsRestored, context: Context) -> list[Content]:
    """What one save writes in that set-up, if no setting gives this load the same wrapper."""
    loads = context.analysis.events_at(event.scene.site.node, WeightsRestored)
    taken = {prefix for each in loads for prefix in each.prefixes}
    return [each for each in contents if each.is_unconditional and taken.isdisjoint({each.prefix, None})]

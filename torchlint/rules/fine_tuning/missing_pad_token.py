from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.fine_tuning.padding import PadTokenNeeded
from torchlint.rules.rule import Context, Report, rule


@rule("TL252", "missing-pad-token", "A batch is padded for a checkpoint that has no pad token", on=PadTokenNeeded)
def check(event: PadTokenNeeded, context: Context) -> Iterator[Report]:
    if not event.scene.is_inevitable(event.guard) or event.scene.error_is_expected:
        return
    if event.is_of_the_model:
        message = "the classifier gets a batch, and has no `pad_token_id` to find the end of each row"
        remedy = "model.config.pad_token_id = tokenizer.pad_token_id"
    else:
        message = "the tokenizer is asked to pad, and has no pad token"
        remedy = "tokenizer.pad_token = tokenizer.eos_token"
    yield Report(
        "error", message, label="raises ValueError", help=f"set `{remedy}` first", trace=(event.note,), cause=event.note
    )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.fine_tuning.padding import GeneratedAfterPadding
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL253",
    "right-padded-generation",
    "A decoder generates from prompts that are padded on the right",
    on=GeneratedAfterPadding,
)
def check(event: GeneratedAfterPadding, context: Context) -> Iterator[Report]:
    if event.scene.is_inevitable(event.guard):
        yield Report(
            "error" if event.side.is_certain else "warning",
            f"the prompts {'are' if event.side.is_certain else 'may be'} padded on the right, where generation goes on",
            label="a shorter prompt is silently continued from its padding",
            help='set `tokenizer.padding_side = "left"` before the prompts are encoded',
            trace=(*event.side.trace, Note(event.encoded, "the prompts are padded")),
        )

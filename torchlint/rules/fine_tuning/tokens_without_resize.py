from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.fine_tuning.vocabulary import TokensOutgrewEmbeddings
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL251",
    "tokens-without-resize",
    "Tokens are added to a tokenizer, and its model's embeddings aren't resized",
    on=TokensOutgrewEmbeddings,
)
def check(event: TokensOutgrewEmbeddings, context: Context) -> Iterator[Report]:
    if event.is_only_padding:  # a new pad token is often the last of several resorts, which no checkpoint gets to
        is_evident = event.use.is_inevitable(event.unresized, event.added)
    else:
        is_evident = event.use.is_inevitable(event.unresized, given=event.added)
    if is_evident:
        yield Report(
            "error" if event.is_certain else "warning",
            "the tokenizer gains tokens that the model has no embeddings for",
            label="a new token raises IndexError in the model"
            + ("" if event.is_certain else ", unless the checkpoint has a row for it"),
            help="call `model.resize_token_embeddings(len(tokenizer))`, or use a token that the vocabulary has",
            trace=(
                Note(event.model, "the model has the embeddings of its checkpoint"),
                Note(event.use.site, "and is used with no more"),
            ),
        )

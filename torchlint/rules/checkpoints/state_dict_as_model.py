from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.checkpoints.loads import CheckpointRead, UsedAsModel
from torchlint.detectors.checkpoints.saves import Content
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL303",
    "state-dict-as-model",
    "A dict of weights, or what `load_state_dict` returns, is used as a model",
    on=UsedAsModel,
)
def check(event: UsedAsModel, context: Context) -> Iterator[Report]:
    source = event.source
    contents = source.contents(context.analysis) if isinstance(source, CheckpointRead) else [Content("weights", source)]
    if (
        contents
        and all(each.kind == "weights" for each in contents)
        and event.scene.is_inevitable()
        and not event.scene.handlers
    ):
        yield Report(
            "error",
            "this is not a model, so it "
            + ("can't be called" if event.method == "__call__" else f"has no `{event.method}`"),
            label="raises",
            help="build the model, and call `model.load_state_dict(weights)` as a statement of its own",
            trace=tuple(each.note for each in contents[:1] if each.note)
            + ((Note(source.scene.site, "and that is loaded here"),) if isinstance(source, CheckpointRead) else ()),
        )

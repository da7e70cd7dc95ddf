from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.checkpoints.loads import CheckpointRead
from torchlint.library.core.versions import UNPICKLES_ANYTHING, Share
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL306",
    "refused-by-weights-only",
    "A checkpoint holds an object that `weights_only` refuses",
    on=CheckpointRead,
    is_local=True,
)
def check(event: CheckpointRead, context: Context) -> Iterator[Report]:
    scene = event.scene
    if event.weights_only in (False, "?") or scene.handlers or not scene.is_possible():
        return
    refuses = Share.ALL if event.weights_only else Share(Share.ALL - context.versions.share(UNPICKLES_ANYTHING))
    evidence = None if refuses is Share.NONE else event.refused_object(context.analysis)
    if evidence and not event.allows_more_classes(context.analysis, context.project):
        yield Report(
            "error" if refuses is Share.ALL else "warning",
            "this checkpoint holds more than tensors, which `torch.load` refuses"
            + ("" if event.weights_only else " from torch 2.6"),
            label="raises UnpicklingError",
            help="save a `state_dict()` and plain values; or, for a file that you trust, pass `weights_only=False`",
            trace=(evidence,),
        )

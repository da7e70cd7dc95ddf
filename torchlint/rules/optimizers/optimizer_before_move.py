from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.big_models.moves import ModelConverted
from torchlint.fixes.conversions import subject
from torchlint.fixes.hoisting import hoist_move
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule


@rule("TL401", "optimizer-before-move", "An optimizer is created before its model is moved", on=ModelConverted)
def check(event: ModelConverted, context: Context) -> Iterator[Report]:
    scene = event.scene
    for guard, optimizer in event.first_placements:
        if scene.needs_no_coincidence(guard):
            yield Report(
                "warning",
                f"{subject(scene.site)} is moved after its optimizer was created",
                label="works on CUDA and MPS while the optimizer has no state; breaks on XLA, or once it has",
                help="move the model first, so that a restored checkpoint or Adagrad can't leave state behind",
                trace=(Note(optimizer, "the optimizer takes the parameters here"),),
                fix=partial(hoist_move, scene.site, optimizer, context.program),
            )

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.optimizers.steps import StateLeftBehind
from torchlint.fixes.conversions import subject
from torchlint.fixes.hoisting import hoist_move
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL402",
    "optimizer-state-left-behind",
    "A model moves away from its optimizer's state",
    on=StateLeftBehind,
    supersedes=("optimizer-before-move",),
)
def check(event: StateLeftBehind, context: Context) -> Iterator[Report]:
    scene = event.scene
    if not scene.needs_no_coincidence(event.state_guard, event.apart_guard):
        return
    if event.made_by_step and not scene.is_inevitable(event.apart_guard):
        return  # a condition that isn't understood may move it back
    may_be_the_last = event.made_by_step and not scene.is_reached_whenever(
        event.state_guard
    )  # as in `if is_last_epoch:`
    left = "where it was" if event.state_place.is_assumed else f"on {event.state_place}"
    # Hoisting a later move would change where the earlier steps run.
    fix = (
        None
        if event.made_by_step
        else partial(hoist_move, scene.site, event.optimizer, context.program, is_stranded=True)
    )
    yield Report(
        "warning" if event.state_place.is_assumed or event.model_place.is_assumed or may_be_the_last else "error",
        f"{subject(scene.site)} moves to {event.model_place}, but its optimizer's state stays {left}",
        label="moves the parameters only",
        help=(
            "move the model back before the next step, or call `optimizer.load_state_dict(optimizer.state_dict())`"
            if event.made_by_step
            else "move the model before the optimizer is created and its state is restored"
        ),
        trace=event.state + event.step,
        fix=fix,
    )

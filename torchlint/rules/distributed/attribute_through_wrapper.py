from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.distributed.wrappers import WrapperLacksAttribute
from torchlint.fixes.patch import suffix_fix
from torchlint.flow.events import Note
from torchlint.flow.logic import NEVER
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule(
    "TL706",
    "attribute-through-wrapper",
    "A model's own attribute is read from its parallel wrapper",
    on=WrapperLacksAttribute,
)
def check(event: WrapperLacksAttribute, context: Context) -> Iterator[Report]:
    scene = event.scene
    # Code that reads `.module` in the other branch of a test knows which of the two it has.
    is_chosen = any(scene.logic.both(scene.path, path) == NEVER for path in event.wrapper.unwrapped_when)
    if not scene.handlers and not is_chosen and scene.needs_no_coincidence() and not event.may_be_assigned:
        yield Report(
            "error" if scene.is_inevitable() else "warning",
            f"{quoted(event.receiver, 'this')} is a parallel wrapper, which has no `{event.name}`",
            label="raises AttributeError",
            help="the model is in `.module`",
            trace=(Note(event.wrapper.site, "the model is wrapped here"),),
            fix=partial(suffix_fix, event.receiver, ".module") if _is_always_wrapped(event) else None,
        )


def _is_always_wrapped(event: WrapperLacksAttribute) -> bool:
    return event.scene.conditions[0] == event.scene.path and not event.scene.callers[1:]

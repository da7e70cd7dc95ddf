from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.distributed.wrappers import WrapperLacksAttribute
from torchlint.fixes.patch import suffix_fix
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
    if not scene.handlers and scene.needs_no_coincidence() and not event.is_provided_for:
        is_made_here = event.wrapper is not None
        yield Report(
            "error" if is_made_here and scene.is_inevitable() else "warning",
            f"{quoted(event.receiver, 'this')} {'is' if is_made_here else 'may be'} a parallel wrapper, "
            f"which has no `{event.name}`",
            label="raises AttributeError",
            help="the model is in `.module`" if is_made_here else "read it from `accelerator.unwrap_model(model)`",
            trace=event.trace,
            fix=partial(suffix_fix, event.receiver, ".module") if is_made_here and _is_always_wrapped(event) else None,
            cause=None if is_made_here else (event.receiver.text, event.name),
        )


def _is_always_wrapped(event: WrapperLacksAttribute) -> bool:
    return event.scene.conditions[0] == event.scene.path and not event.scene.callers[1:]

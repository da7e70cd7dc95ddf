from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.structure import AttributeMissing
from torchlint.flow.events import Note
from torchlint.rules.rule import Context, Report, rule

_ADVICE = {
    "device": "use `next(model.parameters()).device`",
    "module": 'only a parallel wrapper has it: use `getattr(model, "module", model)`',
}


@rule("TL612", "missing-module-attribute", "`.device` or `.module` is read from a plain module", on=AttributeMissing)
def check(event: AttributeMissing, context: Context) -> Iterator[Report]:
    if (
        not event.scene.handlers
        and event.scene.is_inevitable(event.guard)
        and (
            event.name == "device"
            or (event.scene.is_reached_whenever(event.guard) and event.scene.is_possible(event.guard, by_default=True))
        )
    ):
        yield Report(
            "error",
            f"a plain `nn.Module` has no `{event.name}`",
            label="raises AttributeError",
            help=_ADVICE[event.name],
            trace=(Note(event.made, "the module is made here"),),
        )

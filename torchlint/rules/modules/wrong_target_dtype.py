from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.autograd.losses import TargetOfWrongDType
from torchlint.fixes.patch import suffix_fix
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL602", "wrong-target-dtype", "A loss gets a target of a dtype that it refuses", on=TargetOfWrongDType)
def check(event: TargetOfWrongDType, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.guard):
        needed, cast = ("class indices as int64", ".long()") if event.needs_classes else ("floats", ".float()")
        yield Report(
            "error",
            f"{quoted(event.written, 'the target')} is {event.dtype.name}, but `{event.loss}` needs {needed}",
            label="raises RuntimeError",
            help=f"cast it with `{cast}`",
            trace=event.dtype.trace,
            fix=partial(suffix_fix, event.written, cast),
        )

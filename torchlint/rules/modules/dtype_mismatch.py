from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.modules.dtypes import DTypesMet
from torchlint.fixes.patch import suffix_fix
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL601", "dtype-mismatch", "An input's dtype is not that of the weights that it meets", on=DTypesMet)
def check(event: DTypesMet, context: Context) -> Iterator[Report]:
    scene, given, other = event.scene, event.given, event.other
    if scene.error_is_expected or not scene.is_inevitable(event.guard, given=event.other_guard):
        return
    whose = "the model needs" if event.other_is_model else "the other operand is"
    cast = (
        {"float32": ".float()", "int64": ".long()"}.get(other.name)
        if not scene.is_possible(-event.other_guard)
        else None
    )
    yield Report(
        "error" if event.is_model_seen else "warning",
        f"{quoted(event.given_site, 'a tensor')} is {given.name}, but {whose} {other.name}",
        label="raises",
        help="cast one to the dtype of the other",
        trace=given.trace + other.trace,
        fix=partial(suffix_fix, event.given_site, cast) if cast and event.other_is_model else None,
    )

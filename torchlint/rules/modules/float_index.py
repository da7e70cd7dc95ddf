from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.refusals import IndexNotInteger
from torchlint.library.core.versions import Before, Share
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted

_FLOORS_A_QUOTIENT = Before("torch", "1.6")


@rule("TL617", "float-index", "A tensor of floats is used as an index", on=IndexNotInteger)
def check(event: IndexNotInteger, context: Context) -> Iterator[Report]:
    is_floored = event.is_a_quotient and context.versions.share(_FLOORS_A_QUOTIENT) is Share.ALL
    if event.fails and not is_floored:
        yield Report(
            "error",
            f"{quoted(event.written, 'the index')} holds {event.dtype.name}, but {event.operation} needs integers",
            label="raises",
            help="divide with `//`" if event.is_a_quotient else "cast it with `.long()`, or a mask with `.bool()`",
            trace=event.dtype.trace,
        )

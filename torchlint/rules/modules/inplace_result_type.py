from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.refusals import ResultDoesNotFit
from torchlint.library.core.versions import Before, Share
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted

_CASTS_BACK = Before("torch", "1.6")


@rule(
    "TL618",
    "inplace-result-type",
    "An in-place operation gives a result that its tensor can't hold",
    on=ResultDoesNotFit,
)
def check(event: ResultDoesNotFit, context: Context) -> Iterator[Report]:
    if event.fails and context.versions.share(_CASTS_BACK) is not Share.ALL:
        target = quoted(event.written, "the tensor")
        yield Report(
            "error",
            f"`{event.operation}` gives {event.result}s, but {target} is {event.dtype.name}",
            label="raises RuntimeError",
            help="assign the result of the plain operation, or give both operands one dtype",
            trace=event.dtype.trace,
        )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.refusals import OperandRefused
from torchlint.library.core.versions import Before, Share
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted

_COMPARES_TO_BYTES = Before("torch", "1.2")
_HELP = {
    "floats": "cast it with `.float()` first",
    "whole numbers": "cast it with `.bool()` first",
    "numbers": "invert a mask with `~`, or cast it with `.float()` first",
}


@rule("TL619", "unsupported-dtype", "An operation is not defined for its operand's dtype", on=OperandRefused)
def check(event: OperandRefused, context: Context) -> Iterator[Report]:
    if event.fails and not (event.needs == "numbers" and context.versions.share(_COMPARES_TO_BYTES) is Share.ALL):
        operand = quoted(event.written, "its operand")
        yield Report(
            "error",
            f"`{event.operation}` needs {event.needs}, but {operand} is {event.dtype.name}",
            label="raises",
            help=_HELP[event.needs],
            trace=event.dtype.trace,
        )

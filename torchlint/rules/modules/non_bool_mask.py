from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.refusals import MaskNotBool
from torchlint.fixes.patch import suffix_fix
from torchlint.library.core.versions import Before, Share
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted

_TAKES_BYTE_MASKS = Before("torch", "2.1")


@rule("TL616", "non-bool-mask", "A mask is not of booleans", on=MaskNotBool)
def check(event: MaskNotBool, context: Context) -> Iterator[Report]:
    is_tolerated = event.dtype.name == "uint8" and context.versions.share(_TAKES_BYTE_MASKS) is Share.ALL
    if event.fails and not is_tolerated:
        taken = "bool or float" if event.takes_floats else "bool"
        yield Report(
            "error",
            f"{quoted(event.written, 'the mask')} is {event.dtype.name}, but `{event.operation}` needs {taken}",
            label="raises",
            help="cast it with `.bool()`",
            trace=event.dtype.trace,
            fix=lambda: None if event.takes_floats else suffix_fix(event.written, ".bool()"),
        )

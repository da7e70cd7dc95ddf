from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.advice.formulas import FormulaWrittenOut
from torchlint.fixes.formulas import use_function
from torchlint.rules.rule import Context, Report, rule

_WORDING = {
    "log1p": ("`log(1 + x)` loses the digits of a small x", "gives 0 in float32 once x is below 6e-8"),
    "expm1": ("`exp(x) - 1` loses the digits of a small x", "gives 0 in float32 once x is near 1e-8"),
    "logsumexp": ("`log(sum(exp(x)))` overflows for a large x", "gives inf in float32 once x reaches 89"),
}


@rule(
    "TL907",
    "imprecise-math",
    "`log1p`, `expm1` or `logsumexp` is written out",
    on=FormulaWrittenOut,
    is_local=True,
    is_default=False,
    aliases=("TOR106", "TOR107", "TOR108"),
)
def check(event: FormulaWrittenOut, context: Context) -> Iterator[Report]:
    yield Report("advice", *_WORDING[event.function], f"use `torch.{event.function}`", fix=lambda: use_function(event))

"""Whether two runs that both worked computed the same."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest

from torchlint.runtime.guest.protocol import Report

_ROUNDING = 1e-7
_TIMES_THE_NOISE = 5


def difference(before: Report, after: Report, again: Report | None = None) -> str | None:
    """How `after` differs, beyond what `again`, a second run of `before`, does. None if it doesn't."""
    kinds = [
        kind for kind in ("losses", "outputs", "parameters") if before.observed.get(kind) or after.observed.get(kind)
    ]
    for kind in kinds:
        old, new = before.observed.get(kind, []), after.observed.get(kind, [])
        repeated = again.observed.get(kind, []) if again else old
        if len(old) != len(new) and len(old) == len(repeated):
            return f"the run has another number of {kind}"
        allowed = _ROUNDING + _TIMES_THE_NOISE * max(_gaps(old, repeated), default=0)
        for i, gap in enumerate(_gaps(old, new)):
            if gap > allowed:
                return (
                    f"loss {i + 1} went from {old[i]:.6g} to {new[i]:.6g}"
                    if kind == "losses"
                    else f"the {kind} differ by {gap:.2g} of their size"
                )
    return None if kinds else _printed_difference(before, after, again or before)


def _gaps(old: Sequence[float], new: Sequence[float]) -> list[float]:
    def gap(a: float, b: float) -> float:
        if a == b or (math.isnan(a) and math.isnan(b)):
            return 0
        return abs(a - b) / max(abs(a), abs(b)) if math.isfinite(a) and math.isfinite(b) else math.inf

    return [gap(a, b) for a, b in zip(old, new, strict=False)]


def _printed_difference(before: Report, after: Report, again: Report) -> str | None:
    """All that a program with no model and no optimizer shows. Lines that vary by themselves don't count."""
    for old, new, repeated in zip_longest(*(each.output.splitlines() for each in (before, after, again)), fillvalue=""):
        if old == repeated != new:
            return f"it printed {new[:60]!r} in place of {old[:60]!r}"
    return None

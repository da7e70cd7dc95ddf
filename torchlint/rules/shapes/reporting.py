"""The shape rule that finds a misfit also words it, so these rules share one report."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from torchlint.fixes.patch import Patch
from torchlint.rules.rule import Report

if TYPE_CHECKING:
    from torchlint.shapes.faults import ShapeFault


def reported(
    fault: ShapeFault, silent_label: str = "computes the wrong thing", fix: Callable[[], Patch | None] | None = None
) -> Report:
    misfit = fault.misfit
    label = f"raises {misfit.raises}" if misfit.raises else silent_label
    return Report(
        "error" if misfit.is_certain else "warning",
        fault.message,
        label=label,
        help=misfit.help,
        trace=fault.trace,
        fix=fix,
        cause=fault.made_at or fault.scene.site,
    )

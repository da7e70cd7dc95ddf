"""A finding, with how sure `diagnose` is that it is the cause."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from torchlint.findings import Finding, Fix, Step

Certainty = Literal["shown", "suspected", "outside the source", "not recognized"]

NO_RULE = "TL000"  # the code of a cause that no rule reports


@dataclass(frozen=True)
class Cause(Finding):
    certainty: Certainty = "suspected"


def as_cause(finding: Finding, certainty: Certainty) -> Cause:
    """The message says it too, for the formats that have no field for it."""
    severity = "error" if certainty == "shown" else "warning"
    fields: dict[str, Any] = vars(finding) | {"severity": severity, "message": f"{certainty}: {finding.message}"}
    return Cause(**fields, certainty=certainty)


def finding_at(
    place: Step, code: str, name: str, message: str, help: str, trace: tuple[Step, ...] = (), fix: Fix | None = None
) -> Finding:
    position = place.filename, place.cell, place.location, place.end_location
    return Finding(code, name, "warning", message, *position, place.message, help, trace, fix)

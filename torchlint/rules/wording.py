"""Phrases that many messages share."""

from __future__ import annotations

from torchlint.findings import Severity
from torchlint.flow.events import Site
from torchlint.library.facts.devices import Place

_MAX_QUOTED = 40


def quoted(site: Site | None, otherwise: str) -> str:
    """A short expression in backticks."""
    return f"`{site.text}`" if site and len(site.text) <= _MAX_QUOTED and site.text.isprintable() else otherwise


def severity_at(place: Place) -> Severity:
    """A finding that rests on an assumed device is a warning."""
    return "warning" if place.is_assumed else "error"


def is_on(place: Place) -> str:
    return "may be on a GPU" if place.is_assumed else f"is on {place}"

"""The detectors of this family."""

from __future__ import annotations

from torchlint.library.core.registry import Registry


def register(registry: Registry) -> None:
    pass

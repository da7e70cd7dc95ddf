"""The detectors of this family."""

from __future__ import annotations

from torchlint.detectors.fine_tuning import adapters, encodings, labels, lora_targets, padding, shifts, vocabulary
from torchlint.library.core.registry import Registry


def register(registry: Registry) -> None:
    for module in (vocabulary, padding, encodings, labels, shifts, adapters, lora_targets):
        module.register(registry)

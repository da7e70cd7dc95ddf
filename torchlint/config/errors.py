"""The error for a mistake of the user's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torchlint.rules.registry import UnknownRule
from torchlint.rules.rule import PluginError


class UsageError(Exception):
    """Bad configuration, an unknown rule, or a path that doesn't exist."""


@contextmanager
def blaming(origin: str) -> Iterator[None]:
    """Says where the mistake is written."""
    try:
        yield
    except (UsageError, UnknownRule, PluginError) as error:
        raise UsageError(f"{origin}: {error}" if origin else str(error)) from error

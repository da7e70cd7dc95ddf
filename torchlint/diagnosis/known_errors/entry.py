"""One error that `diagnose` knows."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class KnownError:
    """The fields `here`, `earlier` and `calls` are lists of names with spaces between."""

    name: str
    pattern: str  # for the message, with no backticks and on one line
    meaning: str
    help: str
    here: str = ""  # rules that report the statement which raises it
    earlier: str = ""  # rules that report a statement which leads to it later
    calls: str = ""  # the functions that raise it, to pick one out of a statement
    within: str = ""  # a pattern that the user's last statement, or a library frame under it, must have
    topic: str = ""  # what to show of the values in the statement that failed: "device", "dtype" or "shape"
    is_outside: bool = False  # unless a rule explains it, the cause is not in the source
    is_secondary: bool = False  # it is also what the other ranks raise once one has failed
    needs_a_rule: bool = False  # the text alone says too little
    means: str | None = None  # the rule that the error proves by itself, where that is not the first of `here`

    @property
    def rule(self) -> str:
        """The rule under which a run reports this error when the source doesn't show its cause, or none."""
        return next(iter(self.here.split()), "") * (not self.is_outside) if self.means is None else self.means

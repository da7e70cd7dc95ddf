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

"""What a rule is: a function from one kind of event to reports."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:  # a run that the cache answers imports none of the analysis
    from torchlint.findings import Severity
    from torchlint.fixes.patch import Patch
    from torchlint.fixes.safety.program import Program
    from torchlint.flow.events import Analysis, Event, Trace
    from torchlint.library.core.versions import Versions
    from torchlint.project.index import Project

E = TypeVar("E", bound="Event")


@dataclass(frozen=True)
class Context:
    analysis: Analysis
    versions: Versions
    program: Program  # for the proof that a fix is safe

    @property
    def project(self) -> Project:
        """A result that asks it depends on other files, so a rule asks only when a finding is otherwise certain."""
        return self.program.project


@dataclass(frozen=True)
class Report:
    """A finding at the event's place. The engine keeps one for each place, and only then builds its `fix`."""

    severity: Severity
    message: str
    label: str
    help: str
    trace: Trace = ()
    fix: Callable[[], Patch | None] | None = None
    cause: Hashable = None  # of all a rule's reports with this cause, only the first to happen is kept


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    summary: str
    event: type[Event] | None = None
    check: Callable[[Any, Context], Iterable[Report]] | None = None
    supersedes: tuple[str, ...] = ()  # rules that would report the same cause in the same statement
    is_local: bool = False  # no caller is ever to blame, so it is reported only in the file where it happens
    is_default: bool = True  # else it runs only when it is selected
    aliases: tuple[str, ...] = ()  # other linters' codes, whose `noqa` comments silence it too
    needs_a_run: bool = False  # `check` never reports it
    plugin: str | None = None
    page: str = field(default="", repr=False)  # a plugin's


class Plugin(NamedTuple):
    """An installed package with rules, before it is imported."""

    name: str  # of its entry point
    module: str
    digest: str  # of its files
    roots: tuple[Path, ...]  # of the checked project, from which it must import nothing


class PluginError(Exception):
    """Its message names the plugin."""


def rule(
    code: str,
    name: str,
    summary: str,
    *,
    on: type[E],
    supersedes: tuple[str, ...] = (),
    is_local: bool = False,
    is_default: bool = True,
    aliases: tuple[str, ...] = (),
) -> Callable[[Callable[[E, Context], Iterable[Report]]], Rule]:
    return lambda check: Rule(code, name, summary, on, check, supersedes, is_local, is_default, aliases)

"""Imports a plugin, and wraps all of its code so that a failure names it."""

from __future__ import annotations

import importlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_args

from torchlint.findings import Applicability, Severity
from torchlint.fixes.patch import Patch, Splice
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.machine import Machine
from torchlint.library import events
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.rules.plugins.imports import ImportGuard
from torchlint.rules.rule import Context, Plugin, PluginError, Report, Rule

E = TypeVar("E")

_CODE = re.compile(r"(?!TL|ALL\d|ADVICE\d)[A-Z]{2,}[0-9]{3}")
_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)+")

_imported: dict[str, str] = {}  # the digest of each top-level package's files, as they were when it was imported


@dataclass(eq=False)
class Detectors:
    """What a plugin's `register` gets: the part of the registry that a detector needs."""

    _plugin: Plugin
    _subscriptions: list[Callable[[Registry], None]] = field(default_factory=list)

    def on(
        self,
        event: type[E],
        subscriber: Callable[[Machine, E], None],
        *names: str,
        where: Callable[[Spec], object] | None = None,
    ) -> None:
        """Subscribes to the events with one of these names, or `where` the name's spec passes a test, or to all."""
        if getattr(event, "__module__", None) != events.__name__:
            raise TypeError(f"{event!r} is none of the general events")
        if not all(isinstance(each, str) for each in names):
            raise TypeError('each name is an argument of its own, as in `on(Called, detector, "cuda", "to")`')
        part = f"in the detector `{getattr(subscriber, '__name__', subscriber)}`"
        told = partial(_call, self._plugin, part, partial(_detect, subscriber))
        test = partial(_call, self._plugin, part, where) if where else None
        self._subscriptions.append(lambda registry: registry.on(event, told, *names, where=test))


@dataclass(frozen=True, eq=False)
class LoadedPlugin:
    rules: Sequence[Rule]
    subscriptions: Sequence[Callable[[Registry], None]]


@lru_cache(maxsize=64)
def load_plugin(plugin: Plugin) -> LoadedPlugin:
    """Raises PluginError."""
    detectors = Detectors(plugin)
    with _running(plugin, "to load"):
        module = _import(plugin)
        if hasattr(module, "register"):
            module.register(detectors)
        found = dict.fromkeys(each for each in vars(module).values() if isinstance(each, Rule))
        if not found:
            raise ValueError(f"`{plugin.module}` has no rule")
        pages = Path(module.__file__ or "").parent / "pages"
        rules = [_adopted(plugin, rule, pages) for rule in found]
        if not detectors._subscriptions:
            raise ValueError(f"`{plugin.module}` has no `register` that subscribes a detector")
        return LoadedPlugin(rules, detectors._subscriptions)


def _import(plugin: Plugin) -> ModuleType:
    """Afresh, if its files have changed under a running server."""
    package = plugin.module.partition(".")[0]
    origin = getattr(sys.modules.get(package), "__file__", None)
    is_foreign = origin is not None and not ImportGuard(plugin.roots).allows(origin)
    if _imported.setdefault(package, plugin.digest) != plugin.digest or is_foreign:
        for name in [each for each in sys.modules if each.partition(".")[0] == package]:
            del sys.modules[name]
        _imported[package] = plugin.digest
    importlib.invalidate_caches()
    return importlib.import_module(plugin.module)


def _adopted(plugin: Plugin, rule: Rule, pages: Path) -> Rule:
    if not _CODE.fullmatch(rule.code):
        raise ValueError(f"the code `{rule.code}` must be two or more capitals and three digits, and not start with TL")
    if not _NAME.fullmatch(rule.name):
        raise ValueError(f"the name `{rule.name}` must be two or more lower-case words with hyphens between")
    if not (isinstance(rule.event, type) and issubclass(rule.event, Event)):
        raise TypeError(f"the rule `{rule.name}` must be `on` a subclass of Event, which a detector emits")
    file = pages / f"{rule.name}.md"
    manual = file.read_text("utf-8-sig") if file.is_file() else f"# {rule.name} ({rule.code})\n\n{rule.summary}.\n"
    check = partial(_call, plugin, f"in the rule `{rule.name}`", partial(_reports, plugin, rule))
    return replace(rule, check=check, plugin=plugin.name, page=manual)


def _detect(subscriber: Callable[[Machine, Any], None], m: Machine, event: object) -> None:
    before = len(m.events)
    subscriber(m, event)
    if not all(
        isinstance(each, Event) and isinstance(getattr(each.scene, "site", 0), Site) for each in m.events[before:]
    ):
        raise TypeError("`m.emit` takes an Event, whose first field is `m.scene(site)`")


def _reports(plugin: Plugin, rule: Rule, event: Event, context: Context) -> list[Report]:
    """Checked here, or a mistake would fail later, as if it were torchlint's."""
    reports = list(rule.check(event, context) if rule.check else ())
    for report in reports:
        if not isinstance(report, Report) or report.severity not in get_args(Severity):
            raise TypeError(f"a rule yields a Report, with one of the severities {', '.join(get_args(Severity))}")
        if not all(isinstance(each, str) for each in (report.message, report.label, report.help)):
            raise TypeError("a report's message, label and help are strings")
        if not all(isinstance(each, Note) and isinstance(each.site, Site) for each in report.trace):
            raise TypeError("a report's trace is a tuple of `Note(site, message)`")
        hash(report.cause)
    part = f"in the fix of `{rule.name}`"
    return [replace(each, fix=each.fix and partial(_call, plugin, part, _patch, each.fix)) for each in reports]


def _patch(fix: Callable[[], Patch | None]) -> Patch | None:
    match patch := fix():
        case Patch(applicability, str(), [*splices]) if applicability in get_args(Applicability):
            if all(isinstance(each, Splice) for each in splices):
                return patch
        case None:
            return None
    raise TypeError('a fix gives None, or `Patch("safe" or "unsafe", message, edits)`')


def _call(plugin: Plugin, part: str, function: Callable[..., Any], *arguments: object) -> Any:
    with _running(plugin, part):
        return function(*arguments)


@contextmanager
def _running(plugin: Plugin, part: str) -> Iterator[None]:
    """What a plugin prints must not get into JSON, or between the server and its editor."""
    try:
        with ImportGuard(plugin.roots), redirect_stdout(sys.stderr):
            yield
    except (RecursionError, MemoryError):  # the checked file is too complex
        raise
    except (Exception, SystemExit) as error:
        package = plugin.module.partition(".")[0]
        own = [
            f" ({Path(frame.f_code.co_filename).name}:{line})"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] == package
        ]
        cause = f"{type(error).__name__}: {error!s:.300}{''.join(own[-1:])}"
        raise PluginError(f"the plugin `{plugin.name}` failed {part}: {cause}") from error

"""The editor's settings: the keys of a configuration file, which they override, and a few of the editor's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torchlint.config.options import Options, UsageError, read_options

SECTION = "torchlint"
_ORIGIN = "editor settings"
_HINTS = "inlayHints"
_FOR_THE_CLIENT = ("enable", "interpreter", "trace")


class HintKinds(NamedTuple):
    shapes: bool = True
    devices: bool = True


class FolderSettings(NamedTuple):
    options: Options
    hints: HintKinds = HintKinds()


@dataclass(frozen=True)
class EditorSettings:
    general: FolderSettings
    by_folder: Mapping[Path, FolderSettings] = field(default_factory=dict)

    def of(self, path: Path) -> FolderSettings:
        return next((self.by_folder[each] for each in path.parents if each in self.by_folder), self.general)


def read_settings(sent: Any, answered: Any, root: Path) -> FolderSettings:
    """From what the editor sent unasked, under what it answered for a folder. Raises UsageError."""
    table = _set_in(sent, SECTION) | _set_in(answered, SECTION)
    hints = _set_in(table.pop(_HINTS, None), _HINTS)
    for key, value in hints.items():
        if key not in HintKinds._fields:
            raise UsageError(f"{_ORIGIN}: unknown key `{_HINTS}.{key}`; the keys are {', '.join(HintKinds._fields)}")
        if not isinstance(value, bool):
            raise UsageError(f"{_ORIGIN}: `{_HINTS}.{key}` must be true or false")
    options = read_options({key: value for key, value in table.items() if key not in _FOR_THE_CLIENT}, root, _ORIGIN)
    options.check_selectors()
    return FolderSettings(options, HintKinds(**hints))


def _set_in(table: Any, name: str) -> dict[str, Any]:
    """Null is how an editor says that a key isn't set. Lua has one value for an empty table and an empty list."""
    if table not in (None, []) and not isinstance(table, Mapping):
        raise UsageError(f"{_ORIGIN}: `{name}` must be a table")
    return {key: value for key, value in (table or {}).items() if value is not None}

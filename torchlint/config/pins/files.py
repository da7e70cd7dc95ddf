"""Which files hold pins, in what order they count, and reading one with the files that it includes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from torchlint.config.pins.conda import read_environment, read_pixi, read_pixi_table
from torchlint.config.pins.entries import Entry, MalformedFile, Pin, pinnable_libraries, table_at
from torchlint.config.pins.formats import load_toml
from torchlint.config.pins.locks import read_pipfile_lock, read_toml_lock, read_yaml_lock
from torchlint.config.pins.projects import read_pipfile, read_project_table
from torchlint.config.pins.requirements import read_requirements_file
from torchlint.config.pins.setuptools import read_setup_cfg, read_setup_py
from torchlint.findings import Notice
from torchlint.library.core.specs import depends_on_specs
from torchlint.library.core.versions import LIBRARIES
from torchlint.source.decoding import decode_text
from torchlint.source.document import NEWLINE
from torchlint.source.workspace import Workspace

Reader = Callable[[str], Iterable[Entry]]


def _read_pyproject(text: str) -> Iterator[Entry]:
    data = load_toml(text)
    yield from read_project_table(data)
    yield from read_pixi_table(table_at(data, "tool", "pixi"))


# In order of precedence within one folder. Files of one row are alternatives, as for a CPU and a GPU.
_KINDS: tuple[tuple[str, Reader], ...] = (
    ("uv.lock", read_toml_lock),
    ("poetry.lock", read_toml_lock),
    ("pdm.lock", read_toml_lock),
    ("pylock.toml pylock.*.toml", read_toml_lock),
    ("pipfile.lock", read_pipfile_lock),
    ("pixi.lock conda-lock.yml", read_yaml_lock),
    ("requirements*.lock", read_requirements_file),
    ("requirements.txt", read_requirements_file),
    ("*requirement*.txt requirements/*.txt", read_requirements_file),
    ("requirements.in", read_requirements_file),
    ("*requirement*.in requirements/*.in", read_requirements_file),
    ("pyproject.toml", _read_pyproject),
    ("pipfile", read_pipfile),
    ("pixi.toml", read_pixi),
    ("environment.y*ml", read_environment),
    ("*environment*.y*ml env*.y*ml *[-_]env.y*ml conda*.y*ml", read_environment),
    ("environment.txt spec-file.txt package-list.txt conda*.txt", read_requirements_file),
    ("setup.cfg", read_setup_cfg),
    ("setup.py", read_setup_py),
    ("constraints*.txt", read_requirements_file),
)
_SUBFOLDER = "requirements"
_NAMES = [_SUBFOLDER, *(each for patterns, _ in _KINDS for each in patterns.split() if "/" not in each)]
_LOOKS_PINNED = re.compile(
    rf"(?<![\w-])(?:py)?({'|'.join(LIBRARIES).replace('_', '[-_]')})\W+(?:version\W+)?\d", re.IGNORECASE
)


@dataclass
class PinFile:
    """A file's pins, with those of the files that it includes."""

    path: Path
    pins: list[Pin] = field(default_factory=list)
    included: set[Path] = field(default_factory=set)
    # Why some of it wasn't read, and the libraries whose pins may be in that part.
    faults: list[tuple[Notice, frozenset[str]]] = field(default_factory=list)

    def add_text(self, workspace: Workspace, path: Path, text: str, reader: Reader) -> None:
        self._add(workspace, path, _parse_text(text, reader), None)

    def add_file(self, workspace: Workspace, path: Path, reader: Reader) -> None:
        self._add(workspace, path, _parse(workspace.read(path) or b"", reader), None)

    def _add(self, workspace: Workspace, path: Path, parsed: _Parsed, within: Entry | None) -> None:
        if parsed.fault:
            self.faults.append((Notice(path, None, f"its pins are ignored: {parsed.fault}"), parsed.libraries))
        for entry in parsed.entries:
            if within and within.group:
                entry = replace(entry, group=within.group, is_extra=within.is_extra)
            if isinstance(entry, Pin):
                self.pins.append(replace(entry, file=path))
            elif (other := Path(os.path.normpath(path.parent / entry.name))) not in (self.path, *self.included):
                self.included.add(other)
                if (data := workspace.read(other)) is not None:
                    self._add(workspace, other, _parse(data, read_requirements_file), entry)
                elif entry.is_certain:
                    notice = Notice(path, entry.row, f"`{entry.name}` can't be read, so any pins in it are ignored")
                    self.faults.append((notice, frozenset(pinnable_libraries())))


def pin_files(workspace: Workspace, folder: Path) -> Iterator[list[PinFile]]:
    """Each kind of file in turn. A file that another of its kind includes is a part of that one."""
    names = workspace.matching(folder, _NAMES)
    for subfolder in [name for name in names if name.lower() == _SUBFOLDER]:
        names += [f"{subfolder}/{name}" for name in workspace.matching(folder / subfolder, ["*.txt", "*.in"])]
    for reader, own in _by_kind(tuple(names)):
        files = [PinFile(folder / name) for name in own]
        for file in files:
            file.add_file(workspace, file.path, reader)
        yield [
            file
            for file in files
            if not any(file.path in other.included and other.path not in file.included for other in files)
        ]


@lru_cache(maxsize=256)
def _by_kind(names: tuple[str, ...]) -> list[tuple[Reader, list[str]]]:
    kinds, left = [], list(names)
    for patterns, reader in _KINDS:
        if own := [name for name in left if any(fnmatchcase(name.lower(), each) for each in patterns.split())]:
            kinds.append((reader, own))
            left = [name for name in left if name not in own]
    return kinds


@dataclass(frozen=True)
class _Parsed:
    entries: tuple[Entry, ...] = ()
    fault: str = ""
    libraries: frozenset[str] = frozenset()


@depends_on_specs
@lru_cache(maxsize=256)
def _parse(data: bytes, reader: Reader) -> _Parsed:
    return _parse_text(decode_text(data), reader)


def _parse_text(text: str, reader: Reader) -> _Parsed:
    try:
        if "\0" in text:  # as when PowerShell's `>>` adds UTF-16 to a file that isn't
            raise MalformedFile("it is not all in one known encoding; save it as UTF-8")
        return _Parsed(tuple(reader(NEWLINE.sub("\n", text))))
    except MalformedFile as error:
        named = _LOOKS_PINNED.findall(text.replace("\0", ""))
        return _Parsed((), str(error), frozenset(each.lower().replace("-", "_") for each in named))

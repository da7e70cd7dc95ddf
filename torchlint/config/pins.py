"""Reads library versions from the lock files, requirements and project files nearest a source file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from typing import Any

import tomli
from packaging.requirements import InvalidRequirement, Requirement

from torchlint.config.options import exact_version
from torchlint.library.versions import LIBRARIES, Versions
from torchlint.source.workspace import Workspace

# In order of precedence within one folder.
_PIN_FILES = (
    "uv.lock",
    "poetry.lock",
    "pdm.lock",
    "requirements.txt",
    "requirements*.txt",
    "pyproject.toml",
    "environment.y*ml",
)
_INCLUDE = re.compile(rb"^(?:-r|-c|--requirement|--constraint)[ =]*(\S+)", re.MULTILINE)
_COPIED = ("transformers", "peft")
_VERSION = re.compile(rb"^__version__ = .(\d+(?:\.\d+)+)", re.MULTILINE)
_MAX_INCLUDES = 3
_CONDA_PIN = re.compile(r"\s*-\s*(?:\S+::)?([\w-]+)\s*=\s*(\d[\w.*]*)(?:=\S*)?\s*")
_POETRY_RANGE = re.compile(r"([\^~])\s*(\d+)(?:\.(\d+))?[\w.]*")


def versions_for(workspace: Workspace, file: Path, configured: Mapping[str, str]) -> Versions:
    allowed = dict(configured)
    for folder in workspace.project_folders(file):
        allowed = {**_own_copies(workspace, folder), **allowed}
        names = workspace.matching(folder, _PIN_FILES)
        for name in sorted(names, key=lambda name: [fnmatch(name, each) for each in _PIN_FILES].index(True)):
            allowed = {**_pins(name, _with_includes(workspace, folder / name, _MAX_INCLUDES)), **allowed}
    return Versions(allowed)


def _own_copies(workspace: Workspace, folder: Path) -> dict[str, str]:
    """Research code often brings an edited copy of a library, which is then the one that it runs on."""
    packages = (root / name for root in (folder, folder / "src") for name in workspace.matching(root, _COPIED))
    found = {each.name: _VERSION.search(workspace.read(each / "__init__.py") or b"") for each in packages}
    return {library: f"=={version[1].decode()}" for library, version in found.items() if version}


def _with_includes(workspace: Workspace, file: Path, depth: int) -> bytes:
    data = workspace.read(file) or b""
    names = _INCLUDE.findall(data) if depth and file.suffix == ".txt" else []
    included = (_with_includes(workspace, file.parent / name.decode(errors="replace"), depth - 1) for name in names)
    return b"\n".join([data, *included])


@lru_cache(maxsize=64)
def _pins(name: str, data: bytes) -> Mapping[str, str]:
    text = data.decode("utf-8-sig", errors="replace")
    found: dict[str, set[str]] = {}
    for line in _toml_requirements(text) if name.endswith((".toml", ".lock")) else _listed_requirements(text):
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # an option, a URL or a path
            continue
        library = requirement.name.lower().replace("pytorch", "torch")
        if library in LIBRARIES and requirement.specifier:
            found.setdefault(library, set()).add(str(requirement.specifier))
    # Pins that differ, by platform or by extra, leave the version open.
    return {library: next(iter(ranges)) if len(ranges) == 1 else "" for library, ranges in found.items()}


def _listed_requirements(text: str) -> Iterator[str]:
    for line in text.splitlines():
        line = re.split(r"(?:^|\s)#|\s--|\\$", line)[0]
        conda = _CONDA_PIN.fullmatch(line)
        yield conda[1] + exact_version(conda[2]) if conda else line.strip().removeprefix("- ")


def _toml_requirements(text: str) -> Iterator[str]:
    try:
        table: Any = tomli.loads(text)
    except tomli.TOMLDecodeError:
        return
    for package in _list(table.get("package")):
        match package:
            case {"name": str(name), "version": str(version)}:
                yield f"{name}=={version.partition('+')[0]}"
    match table:
        case {"project": dict(project)}:
            extras = project.get("optional-dependencies")
            lists = [project.get("dependencies"), *(extras.values() if isinstance(extras, dict) else ())]
            required = [line for line in _list(lists[0]) if isinstance(line, str)]
            yield from required
            for line in (line for each in lists[1:] for line in _list(each) if isinstance(line, str)):
                if not any(_name(line) == _name(other) for other in required):
                    yield line
    match table:
        case {"tool": {"poetry": {"dependencies": dict(dependencies)}}}:
            for name, value in dependencies.items():
                yield name + _poetry_range(str(value.get("version", "") if isinstance(value, dict) else value))


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement.lower())[0]


def _poetry_range(constraint: str) -> str:
    if found := _POETRY_RANGE.fullmatch(constraint):
        same_minor = found[3] is not None and (found[1] == "~" or found[2] == "0")
        return f">={constraint[1:].strip()},=={found[2]}{f'.{found[3]}' if same_minor else ''}.*"
    return f"=={constraint}" if constraint[:1].isdigit() else constraint

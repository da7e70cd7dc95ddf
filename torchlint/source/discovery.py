"""Finds the scripts and notebooks under a folder."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

SUFFIXES = (".py", ".ipynb")
NEVER_SEARCHED = frozenset(
    [
        ".git",
        ".hg",
        ".svn",
        ".tox",
        ".nox",
        ".eggs",
        ".venv",
        "venv",
        "__pycache__",
        ".ipynb_checkpoints",
        "__MACOSX",
        "node_modules",
        "site-packages",
    ]
)

_Ignores = list[tuple[Path, GitIgnoreSpec]]


def find_files(folder: Path, excludes: Callable[[Path, bool], bool], respect_gitignore: bool = True) -> Iterator[Path]:
    """Also yields a folder that can't be listed, so that it is reported. Symlinks to folders are not followed."""
    return _search(folder, excludes, _inherited_ignores(folder) if respect_gitignore else None)


def repository_root(folder: Path) -> Path:
    """The folder itself, if it is in no repository."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def _search(folder: Path, excludes: Callable[[Path, bool], bool], ignores: _Ignores | None) -> Iterator[Path]:
    try:
        children = [(child, child.is_dir()) for child in sorted(folder.iterdir())]
    except OSError:
        yield folder
        return
    if ignores is not None:
        ignores = ignores + _read_ignores(folder, folder / ".gitignore")
    for child, is_folder in children:
        is_wanted = (
            _is_searched(child) if is_folder else child.suffix.lower() in SUFFIXES and not child.name.startswith("._")
        )
        if is_wanted and not _is_ignored(child, is_folder, ignores or []) and not excludes(child, is_folder):
            yield from _search(child, excludes, ignores) if is_folder else [child]


def _is_searched(folder: Path) -> bool:
    with suppress(OSError):
        if (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists():
            return False
    return folder.name not in NEVER_SEARCHED and not folder.is_symlink()


def _inherited_ignores(folder: Path) -> _Ignores:
    """Those of the enclosing repository. A folder that they ignore was asked for by name, so then none apply."""
    root = repository_root(folder)
    ignores = _read_ignores(root, root / ".git" / "info" / "exclude")
    for parent in reversed(folder.parents):
        if parent.is_relative_to(root):
            ignores += _read_ignores(parent, parent / ".gitignore")
    return [] if folder != root and _is_ignored(folder, True, ignores) else ignores


def _read_ignores(folder: Path, file: Path) -> _Ignores:
    try:
        lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError:
        return []
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_valid, lines)))]


def _is_valid(line: str) -> bool:
    """Git passes over a pattern that it can't read."""
    try:
        GitIgnoreSpec.from_lines([line], backend="simple")
    except (ValueError, re.error):
        return False
    return True


def _is_ignored(path: Path, is_folder: bool, ignores: _Ignores) -> bool:
    verdicts = (
        spec.check_file(path.relative_to(root).as_posix() + "/" * is_folder) for root, spec in reversed(ignores)
    )
    return next((verdict.include for verdict in verdicts if verdict.include is not None), False)

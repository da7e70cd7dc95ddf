"""Finds the installed packages that `plugins` names, and imports nothing of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from torchlint.config.errors import UsageError
from torchlint.rules.plugins.imports import ImportGuard
from torchlint.rules.registry import suggestion
from torchlint.rules.rule import Plugin
from torchlint.source.disk import digest

GROUP = "torchlint.plugins"


def project_roots(folder: Path, configured_in: Iterable[Path]) -> tuple[Path, ...]:
    """All that may belong to the project of a checked file in `folder`."""
    folders = [Path(os.path.realpath(each)) for each in (folder, *configured_in)]
    roots = {_repository(each) or each for each in (folder, *folders)}
    if not _repository(folders[0]) and folders[0].is_relative_to(working := Path.cwd().resolve()):
        roots.add(working)
    real = {Path(os.path.realpath(each)) for each in roots}
    return tuple(sorted(root for root in real if real.isdisjoint(root.parents)))


def _repository(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def find_plugin(name: str, roots: tuple[Path, ...]) -> Plugin:
    guard = ImportGuard(roots)
    installed = [
        (entry, distribution)
        for distribution in metadata.distributions(path=guard.search_path())
        for entry in _entry_points(distribution)
    ]
    entry, distribution = next((each for each in installed if each[0].name == name), (None, None))
    if entry is None or distribution is None:
        names = [each.name for each, _ in installed]
        others = f", or name one of these: {', '.join(sorted(set(names)))}" if names else ""
        hint = suggestion(name, names) or f"; install it where torchlint is{others}"
        raise UsageError(f"no plugin `{name}` is installed outside the checked project{hint}")
    if not all(part.isidentifier() for part in entry.value.split(".")):
        raise UsageError(f"plugin `{name}`: its entry point must name a module, and is `{entry.value}`")
    try:
        package = guard.find_spec(entry.value.partition(".")[0])
    except ImportError as error:
        raise UsageError(f"plugin `{name}`: {error}; install it, and not in editable mode") from error
    own = _files_in(package.submodule_search_locations or [package.origin or ""])
    listed = (str(each.locate()) for each in distribution.files or () if each.suffix != ".pyc")
    return Plugin(name, entry.value, _digest(sorted({*own, *listed})), roots)


def _entry_points(distribution: metadata.Distribution) -> Sequence[metadata.EntryPoint]:
    try:
        return list(distribution.entry_points.select(group=GROUP))
    except (TypeError, ValueError):  # some package's damaged metadata
        return []


def _files_in(locations: Iterable[str]) -> Iterator[str]:
    """An editable install lists none of its source files."""
    for location in locations:
        yield location
        for folder, subfolders, names in os.walk(location):
            subfolders[:] = [each for each in subfolders if each != "__pycache__" and not each.startswith(".")]
            yield from (os.path.join(folder, name) for name in names)  # noqa: PTH118


def _digest(files: Sequence[str]) -> str:
    contents = []
    for file in map(Path, files):
        with suppress(OSError):
            contents += [(str(file), digest(file.read_bytes()))] if file.is_file() else []
    return digest(ascii(contents).encode())

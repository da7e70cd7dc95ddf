"""Finds the project's file for an import, starting from the importing file and never the working directory."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from torchlint.flow.imports.search_path import search_path_edits
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import UNBOUND, bound_to
from torchlint.source.uses import bindings_of, import_statements, nodes_of
from torchlint.source.workspace import Workspace


class Resolver:
    """Serves one analysis of `target`. A location is a module's file, or a package's folder."""

    def __init__(
        self,
        workspace: Workspace,
        target: Source,
        roots: Sequence[Path],
        installed: Iterable[str],
        unread: frozenset[str] = frozenset(),
    ) -> None:
        self._workspace = workspace
        self._target = target
        self._roots = roots
        self._installed = sys.stdlib_module_names | frozenset(installed) | unread
        self._unread = unread  # packages that are never looked for in the project
        self.answers: dict[object, Any] = {}  # to questions about syntax that depend on other files
        self._folders: dict[Source, list[Path]] = {}

    def source(self, location: Path) -> Source | None:
        file = location if location.suffix == ".py" else location / "__init__.py"
        return self._workspace.source(file)

    def child(self, folder: Path, name: str, allow_namespace: bool = True) -> Path | None:
        package, file, initializer = _candidates(folder, name)
        if self._workspace.is_file(initializer):
            return package
        if self._workspace.is_file(file):
            return file
        return package if allow_namespace and self._workspace.is_folder(package) else None

    def locate(self, importer: Source, level: int, name: str) -> Path | None:
        parts = name.split(".") if name else []
        if level:
            parents = importer.path.parents
            return self._descend(parents[level - 1], parts) if level <= len(parents) else None
        if parts[0] in self._installed:
            # Only a script's own folder comes before the standard library and the installed packages.
            folder = importer.path.parent
            is_hidden = parts[0] in self._unread or self._is_package(folder)
            found = None if is_hidden else self.child(folder, parts[0], allow_namespace=False)
            return self._descend(found, parts[1:]) if found and found != importer.path else None
        for allow_namespace in (False, True):
            for folder in self._search_folders(importer):
                top = self.child(folder, parts[0], allow_namespace)
                if top and top != importer.path and (found := self._descend(top, parts[1:])):
                    return found
        return None

    def definitions(self, importer: Source, dotted: str, stars: int = 3) -> list[tuple[Source, tree.Node, str]]:
        """What binds an imported name in the project's other file, each with the rest of the name."""
        name = dotted.lstrip(".")
        level, parts = len(dotted) - len(name), name.split(".")
        if parts[0] == UNBOUND:
            for star in reversed([each for each in nodes_of(importer, tree.ImportFrom) if stars and not each.aliases]):
                through = "." * star.level + ".".join(filter(None, (star.module, *parts[1:])))
                if found := self.definitions(importer, through, stars - 1):
                    return found
            return []
        for count in reversed(range(0 if level else 1, len(parts))):
            location = self.locate(importer, level, ".".join(parts[:count]))
            if location and (other := self.source(location)):
                rest = "".join(f".{each}" for each in parts[count + 1 :])
                found = [(other, each, rest) for each in bindings_of(other, other.module, parts[count])]
                return found or self.definitions(other, f"{UNBOUND}.{parts[count]}{rest}", stars)
        return []

    def origins(self, importer: Source, dotted: str, depth: int = 3) -> list[str]:
        """What a name that comes through the project's other files is outside them: nothing, if they define it."""
        if not (found := self.definitions(importer, dotted) if depth else []):
            return [dotted]
        handed_on = ((other, name + rest) for other, binding, rest in found for name in bound_to(other, binding))
        return [each for other, name in handed_on for each in self.origins(other, name, depth - 1)]

    def unresolved(self) -> list[str]:
        """The target's imports that are neither in the project, nor in the standard library or a known package."""
        return [
            "." * level + name
            for level, name in dict.fromkeys((level, name) for level, name, _ in _imports(self._target))
            if (level or name.partition(".")[0] not in self._installed) and not self.locate(self._target, level, name)
        ]

    @cached_property
    def imported_files(self) -> list[Path]:
        """The project's files that the target imports, directly or through others."""
        sources = [self._target]
        for importer in sources:
            for level, name, members in _imports(importer):
                parts = name.split(".")
                modules = [".".join(parts[: i + 1]) for i in range(len(parts))]
                for module in (*modules, *(f"{name}.{member}".lstrip(".") for member in members)):
                    location = self.locate(importer, level, module)
                    source = self.source(location) if location else None
                    if source and all(source.path != each.path for each in sources):
                        sources.append(source)
        return [source.path for source in sources[1:]]

    def _descend(self, location: Path, parts: Sequence[str]) -> Path | None:
        if not parts:
            return location
        child = self.child(location, parts[0])
        return child and self._descend(child, parts[1:])

    def _is_package(self, folder: Path) -> bool:
        return self._workspace.is_file(folder / "__init__.py")

    def _search_folders(self, importer: Source) -> list[Path]:
        if importer not in self._folders:
            # The analyzed file sets the search path for all that it imports.
            folders = [*self._folders_of(importer), *self._folders_of(self._target)]
            self._folders[importer] = list(dict.fromkeys(folders))
        return self._folders[importer]

    def _folders_of(self, source: Source) -> Iterator[Path]:
        yield source.path.parent
        yield next((folder for folder in source.path.parents if not self._is_package(folder)), source.path.parent)
        yield from search_path_edits(source)
        yield from self._roots
        for folder in self._workspace.project_folders(source.path):
            yield from (folder, folder / "src")


@lru_cache(maxsize=10_000)
def _candidates(folder: Path, name: str) -> tuple[Path, Path, Path]:
    """Joining paths is slow, and every file asks for the same ones."""
    return folder / name, folder / f"{name}.py", folder / name / "__init__.py"


def _imports(source: Source) -> list[tuple[int, str, list[str]]]:
    """Each import's level, module and member names, wherever in the file it stands."""
    found: list[tuple[int, str, list[str]]] = []
    for node in sorted(import_statements(source), key=lambda node: node.start):
        if isinstance(node, tree.Import):
            found += [(0, alias.name, []) for alias in node.aliases]
        else:
            found.append((node.level, node.module, [alias.name for alias in node.aliases]))
    return found

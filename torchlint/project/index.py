"""The project's other files: which of them may import a file, and which hold some text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from torchlint.flow.imports.resolution import Resolver
from torchlint.library.core.specs import installed_packages, unread_packages
from torchlint.project.neighbours import Neighbours
from torchlint.source import scans
from torchlint.source.parsing import Source
from torchlint.source.workspace import Workspace

P = ParamSpec("P")
T = TypeVar("T")

_MAX_FILES = 5_000
_MAX_FOLDERS = 2_000
_MAX_PARSED = 40
_MAX_SIZE_OF_USERS = 250_000  # bytes
_MAX_SIZE_OF_A_USER = 80_000  # the rest of a larger one is most likely a notebook's output
_MAX_LEVELS_WITHOUT_CODE = 3  # below that is data


class Project:
    """An answer is None where there are too many files to look through, or one of them can't be read."""

    def __init__(self, workspace: Workspace, checked: Source, roots: Sequence[Path]) -> None:
        self.checked = checked
        self.neighbours = Neighbours(workspace, checked.path)
        self._workspace = workspace
        self._roots = roots
        self._answers: dict[tuple[object, ...], Any] = {}
        self._importers: dict[tuple[Source, str], list[Source] | None] = {}
        self._processes: dict[Source, list[Path] | None] = {}
        self._resolvers: dict[Source, Resolver] = {}

    def fact(self, question: Callable[Concatenate[Project, P], T], *arguments: P.args, **_: P.kwargs) -> T:
        """Asks a question about the project once, however many findings need the answer."""
        key = question, *arguments
        if key not in self._answers:
            self._answers[key] = question(self, *arguments, **_)
        return cast(T, self._answers[key])

    def resolver(self, target: Source) -> Resolver:
        if target not in self._resolvers:
            self._resolvers[target] = _SeesTheCheckedText(self._workspace, target, self._roots, self.checked)
        return self._resolvers[target]

    @cached_property
    def root(self) -> Path:
        """That of the repository. Outside one: the nearest folder with a `pyproject.toml`, or the file's own."""
        workspace = self._workspace
        above = workspace.project_folders(self.checked.path)
        if workspace.answer(f"kind {above[-1] / '.git'}"):
            return above[-1]
        return next((each for each in above if workspace.is_file(each / "pyproject.toml")), above[0])

    def is_in_a_package(self, source: Source) -> bool:
        return self._workspace.is_file(source.path.with_name("__init__.py"))

    def importers(self, source: Source, name: str = "") -> list[Source] | None:
        """The files that may import this one, directly or through others, and in which `name` stands."""
        if (source, name) not in self._importers:
            paths = [] if source.document.is_notebook else self._paths_of_importers(source.path)
            self._importers[source, name] = self._parsed(paths and self._matching(paths, scans.for_words(name)))
        return self._importers[source, name]

    def holding(self, *words: str) -> Iterator[Source]:
        """The checked file, then the others in which one of these words stands. Parsing is dear, so small ones lead."""
        yield self.checked
        paths = (each for each in self._files or () if each != self.checked.path)
        yield from self._small_ones_first(self._matching(paths, scans.for_words(*words)))

    def users(self, source: Source, name: str) -> Iterator[Source]:
        """The files that may import this one and in which `name` stands, the nearest importers first."""
        paths = [] if source.document.is_notebook else self._paths_of_importers(source.path) or []
        for path in islice(self._naming(paths, name), _MAX_PARSED):
            if user := self._source(path):
                yield user

    def few_users(self, source: Source, name: str) -> tuple[list[Source], bool]:
        """As many of those as are quick to parse, and whether that is all of them."""
        importers = [] if source.document.is_notebook else self._paths_of_importers(source.path)
        users: list[Source | None] = []
        room, is_all = _MAX_SIZE_OF_USERS, importers is not None
        for path in self._naming(importers or (), name):
            if room < _MAX_SIZE_OF_A_USER and self._workspace.is_longer(path, room):
                is_all = False
                break
            room -= min(len(self._bytes(path)), _MAX_SIZE_OF_A_USER)
            users.append(self._source(path))
        return [each for each in users if each], is_all and all(users)

    def may_have(self, words: tuple[str, ...], test: Callable[[Source], bool]) -> bool:
        """Whether a file may pass a test that needs one of these words. Parsing is dear, so the smallest goes first."""
        if self._files is None or test(self.checked):
            return True
        paths = self._matching(self._files, scans.for_words(*words))
        parsed = (self._parsed([each]) for each in sorted(paths, key=lambda each: len(self._bytes(each))))
        return len(paths) > _MAX_PARSED or any(each is None or test(each[0]) for each in parsed)

    def running_with(self, source: Source, pattern: str) -> list[Source] | None:
        """The checked file, and those with a match for the pattern that may run in one process with `source`."""
        paths = self._process_of(source)
        if paths is None:
            return None
        return self._parsed({self.checked.path, *self._matching(paths, scans.for_pattern(pattern))})

    def running_with_lazily(self, pattern: str) -> Iterator[Source]:
        """The same for the checked file, for a question that any one of them settles."""
        paths = (each for each in self._process_of(self.checked) or () if each != self.checked.path)
        yield self.checked
        yield from self._small_ones_first(self._matching(paths, scans.for_pattern(pattern)))

    def _process_of(self, source: Source) -> list[Path] | None:
        if source not in self._processes:
            importers = [] if source.document.is_notebook else self._paths_of_importers(source.path)
            self._processes[source] = None if importers is None else self._with_their_imports([source.path, *importers])
        return self._processes[source]

    def _small_ones_first(self, paths: list[Path]) -> Iterator[Source]:
        for path in sorted(paths, key=lambda each: len(self._bytes(each)))[:_MAX_PARSED]:
            if source := self._workspace.source(path, partial=True):
                yield source

    def _with_their_imports(self, paths: list[Path]) -> list[Path]:
        found = dict.fromkeys([self.checked.path, *paths])
        for path in (pending := list(found)):
            is_checked = path == self.checked.path  # its text may not be on disk
            data = self.checked.document.data
            names = scans.found_by(scans.IMPORTS, data) if is_checked else self._workspace.scan(scans.IMPORTS, path)
            imported = [other for name in names.split() for other in self._by_module_name.get(name, ())]
            new = [each for each in dict.fromkeys([*imported, path.with_name("__init__.py")]) if each not in found]
            found.update(dict.fromkeys(new))
            pending += new
        return pending

    @cached_property
    def _by_module_name(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in (each for each in self._files or () if each.suffix == ".py"):
            for name in _module_names(path):
                index[name].append(path)
        return index

    def _paths_of_importers(self, path: Path) -> list[Path] | None:
        return self.fact(Project._search_importers, path)

    def _search_importers(self, path: Path) -> list[Path] | None:
        if self._files is None:
            return None
        found = {path: None}
        for each in (pending := [path]):
            names = _module_names(each)
            new = [other for name in names for other in self._by_imported_module.get(name, ()) if other not in found]
            found.update(dict.fromkeys(new))
            pending += (other for other in dict.fromkeys(new) if other.suffix == ".py")
        return list(found)[1:]

    @cached_property
    def _by_imported_module(self) -> dict[str, list[Path]]:
        files = tuple(self._files or ())
        return self._workspace.remembered((scans.IMPORTS, *map(str, files)), partial(self._index_of_imports, files))

    def _index_of_imports(self, files: Sequence[Path]) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in files:
            for module in self._workspace.scan(scans.IMPORTS, path).split():
                index[module].append(path)
        return index

    def _matching(self, paths: Iterable[Path], scan: str) -> list[Path]:
        return [each for each in paths if self._workspace.scan(scan, each)]

    def _naming(self, paths: Iterable[Path], name: str) -> Iterator[Path]:
        """Lazily, since its callers stop at a limit."""
        scan = scans.for_words(name)
        return (each for each in paths if self._workspace.scan(scan, each))

    def _source(self, path: Path) -> Source | None:
        return self.checked if path == self.checked.path else self._workspace.source(path, partial=True)

    def _bytes(self, path: Path) -> bytes:
        return self._workspace.read(path) or b""

    def _parsed(self, paths: Iterable[Path] | None) -> list[Source] | None:
        if paths is None or len(ordered := sorted(paths)) > _MAX_PARSED:
            return None
        found = [self._source(each) for each in ordered]
        readable = [each for each in found if each and (each is self.checked or not each.problems)]
        return readable if len(readable) == len(found) else None

    @cached_property
    def _files(self) -> list[Path] | None:
        """All of the repository. Outside one: the file's package or folder, and the folders just above."""
        workspace, path = self._workspace, self.checked.path
        above = workspace.project_folders(path)
        if workspace.answer(f"kind {above[-1] / '.git'}"):
            return self._under(above[-1], _MAX_FOLDERS)
        packages = [each for each in above if workspace.is_file(each / "__init__.py")]
        files = self._under(packages[-1], _MAX_FOLDERS) if packages else self._under(path.parent, 1)
        return None if files is None else list(dict.fromkeys([*files, *self.neighbours.files()]))

    def _under(self, top: Path, depth: int) -> list[Path] | None:
        return self._workspace.remembered((top, depth), partial(self._listed, top, depth))

    def _listed(self, top: Path, depth: int) -> list[Path] | None:
        files: list[Path] = []
        for folder, level, levels_without_code in (pending := [(top, 0, 0)]):
            names, subfolders = self._workspace.listing(folder)
            files += _paths_in(folder, tuple(names))
            without_code = 0 if names else levels_without_code + 1
            if level < depth and without_code < _MAX_LEVELS_WITHOUT_CODE:
                pending += ((folder / name, level + 1, without_code) for name in subfolders)
            if len(files) > _MAX_FILES or len(pending) > _MAX_FOLDERS:
                return None
        return files


@lru_cache(maxsize=_MAX_FOLDERS)
def _paths_in(folder: Path, names: tuple[str, ...]) -> list[Path]:
    """Making and hashing paths is slow, and every checked file asks for the same ones."""
    return [folder / name for name in names]


@lru_cache(maxsize=2 * _MAX_FILES)
def _module_names(path: Path) -> list[str]:
    """Any folder above a file may be the one that it is imported from."""
    *folders, name = path.parts
    parts = folders if name == "__init__.py" else [*folders, name.rpartition(".")[0]]
    return [".".join(parts[start:]) for start in range(len(parts))]


class _SeesTheCheckedText(Resolver):
    """The checked file may differ from what is on disk, in an editor or between two passes of fixes."""

    def __init__(self, workspace: Workspace, target: Source, roots: Sequence[Path], checked: Source) -> None:
        super().__init__(workspace, target, roots, installed_packages(), unread_packages())
        self._checked = checked

    def source(self, location: Path) -> Source | None:
        return self._checked if self._checked.path in (location, location / "__init__.py") else super().source(location)

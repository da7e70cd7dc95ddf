"""The fixes that `verify` tries, and the program with any choice of them applied."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from torchlint.config.options import UsageError
from torchlint.config.settings import Settings
from torchlint.engine.runs import Run, absolute
from torchlint.engine.verdicts import resolver_for
from torchlint.engine.workers import Worker, WorkerError
from torchlint.findings import Finding
from torchlint.fixes.applying import apply_fixes, distinct_edits
from torchlint.runtime.job import Job
from torchlint.runtime.sources import Marks, Pieces, open_program, pieces
from torchlint.source.document import Document, Edit, Location
from torchlint.source.opening import is_notebook, open_document
from torchlint.source.workspace import Workspace

T = TypeVar("T")


@dataclass(frozen=True)
class Candidates:
    """A fix is named by its position in `fixes`."""

    documents: dict[Path, Document]
    fixes: Sequence[Finding]
    unfixed: Sequence[Finding] = ()  # with no fix, or one that overlaps another

    def data(self, path: Path, chosen: Collection[int]) -> bytes:
        own = [self.fixes[i] for i in sorted(chosen) if self.fixes[i].filename == path]
        return _in_a_worker(_applied, self.documents[path], own)[0] if own else self.documents[path].data

    def sources(self, chosen: Collection[int]) -> dict[str, Pieces]:
        return {
            str(path.resolve()): pieces(open_document(path, self.data(path, chosen)), self._marks(path, chosen))
            for path in self.documents
        }

    def changed_files(self, chosen: Collection[int]) -> dict[Path, bytes]:
        return {path: self.data(path, chosen) for path in {self.fixes[i].filename for i in chosen}}

    def is_safe(self, fix: int) -> bool:
        found = self.fixes[fix].fix
        return found is not None and found.applicability == "safe"

    def _marks(self, path: Path, chosen: Collection[int]) -> Marks:
        """Where each fix's statements are once the chosen fixes have shifted them, unless one has removed them."""
        applied = distinct_edits([self.fixes[i] for i in chosen if self.fixes[i].filename == path])
        marks = {}
        for i, finding in enumerate(self.fixes):
            if finding.filename == path and finding.fix:
                edits = [edit for cell, edit in applied if cell == finding.cell]
                replaced = [edit.location for edit in finding.fix.edits if edit.location < edit.end_location]
                rows = {_row_after(edits, at) for at in (finding.location, *replaced)}
                marks[str(i)] = finding.cell, sorted(row for row in rows if row is not None)
        return marks


def _row_after(edits: Sequence[Edit], at: Location) -> int | None:
    if any(edit.location <= at < edit.end_location and edit.location.row < edit.end_location.row for edit in edits):
        return None
    above = [edit for edit in edits if edit.end_location <= at]
    return at.row + sum(edit.content.count("\n") - (edit.end_location.row - edit.location.row) for edit in above)


def find_candidates(job: Job, run: Run) -> Candidates:
    files = _program_files(job, run)
    results = run.check(files)
    if error := next((f"{result.path}: {result.error}" for result in results if result.error), None):
        raise UsageError(error)
    documents = {path: open_program(path) for path in files[:1] if is_notebook(path)}
    fixes: list[Finding] = []
    for result in results:
        if fixable := [finding for finding in result.findings if finding.fix]:
            documents[result.path] = open_program(result.path)
            fixes += _in_a_worker(_applied, documents[result.path], fixable)[1]
    return Candidates(documents, fixes, [each for result in results for each in result.findings if each not in fixes])


def _program_files(job: Job, run: Run) -> list[Path]:
    """The script, and every project file that it imports, directly or not."""
    if job.script and not job.is_command:
        files = [absolute(job.script)]
    else:
        modules = [Path(*job.module.split("."))] if job.module else []
        named = [file for each in modules for file in (each.with_suffix(".py"), each / "__main__.py")]
        named += [Path(each.partition("::")[0]) for each in job.arguments]
        files = [absolute(each) for each in named if each.suffix == ".py" and each.is_file()]
    for start in list(files):
        files += _in_a_worker(_imported_files, start, run.configuration.settings(start))
    return [file for i, file in enumerate(dict.fromkeys(files)) if i == 0 or not run.configuration.excludes(file)]


def _in_a_worker(job: Callable[..., T], *arguments: object) -> T:
    """For all that parses: only a worker has the stack for deep code, and may crash."""
    with closing(Worker()) as worker:
        try:
            return worker.run(partial(job, *arguments))
        except WorkerError as error:
            raise UsageError(error) from error


def _imported_files(path: Path, settings: Settings, workspace: Workspace) -> list[Path]:
    source = workspace.source(path, partial=True)
    return resolver_for(source, workspace, settings).imported_files if source else []


def _applied(document: Document, fixes: Sequence[Finding], _: Workspace) -> tuple[bytes, list[Finding]]:
    return apply_fixes(document, fixes)

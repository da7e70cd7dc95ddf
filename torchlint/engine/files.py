"""Checks one file, and works out its fixed contents."""

from __future__ import annotations

from torchlint.config.pins import pins_for
from torchlint.engine.ignoring import can_be_ignored, with_ignore_comments
from torchlint.engine.presenting import problem_finding, verdict_finding
from torchlint.engine.suppressions import Suppressions
from torchlint.engine.tasks import FileResult, FixMode, Task, can_be_fixed, internal_error
from torchlint.engine.unused_suppressions import unused_suppressions
from torchlint.engine.verdicts import judge, resolver_for
from torchlint.findings import Finding, Notice
from torchlint.fixes.applying import apply_fixes
from torchlint.rules.unused_suppression import UNUSED_SUPPRESSION
from torchlint.source.document import Problem, SourceError
from torchlint.source.opening import open_document
from torchlint.source.parsing import TOO_DEEP
from torchlint.source.workspace import Workspace

_MAX_FIX_PASSES = 10
_NO_SUCH_ROOT = "`source-roots` lists it, but there is no such folder"
_OUT_OF_MEMORY = Problem("too-complex", "the file is too large to analyze in the memory that there is")


def check_file(task: Task, workspace: Workspace) -> FileResult:
    workspace.looked_at = {}
    try:
        data = contents_of(task, workspace)
        result = _fix(task, data, workspace) if task.fix else _check(task, data, workspace)
    except SourceError as error:
        result = FileResult(task.path, _problems(task, [error.problem]))
    except RecursionError:
        result = FileResult(task.path, _problems(task, [TOO_DEEP]))
    except MemoryError:
        result = FileResult(task.path, _problems(task, [_OUT_OF_MEMORY]), is_repeatable=False)
    except Exception as error:
        result = FileResult(task.path, error=internal_error(error))
    result.findings = [task.settings.graded(each) for each in result.findings]
    result.depends_on = workspace.looked_at
    if workspace.crashers_met():  # the parser also dies for lack of memory
        result.is_repeatable = False
    return result


def contents_of(task: Task, workspace: Workspace) -> bytes:
    """Raises SourceError."""
    path = task.path
    data = workspace.read(path) if task.data is None else task.data
    if data is not None:
        return data
    try:
        path.stat()
        reason = "permission denied" if path.is_file() or path.is_dir() else "it is not a regular file"
    except OSError as error:
        reason = (error.strerror or str(error)).lower()
    raise SourceError(Problem("unreadable-file", f"the file can't be read: {reason}"))


def _problems(task: Task, problems: list[Problem]) -> list[Finding]:
    findings = (problem_finding(task.path, problem) for problem in problems)
    return [finding for finding in findings if finding.code in task.settings.rules]


def _check(task: Task, data: bytes, workspace: Workspace) -> FileResult:
    source = workspace.parse(task.path, data)
    suppressions = Suppressions(source, task.settings.known_rules)
    findings = [each for each in _problems(task, source.problems) if not suppressions.silences_file(each.code)]
    # A suppression that silences a rule which isn't selected is still of use.
    findings += [
        verdict_finding(verdict, with_fix=not task.skips_fixes)
        for verdict in judge(source, workspace, task.settings, task.skips_shapes)
        if not suppressions.silences(verdict.rule.code, verdict.site) and verdict.rule.code in task.settings.rules
    ]
    if UNUSED_SUPPRESSION.code in task.settings.rules and not source.problems:
        findings += unused_suppressions(source.document, suppressions)
    findings.sort(key=lambda finding: (finding.cell or 0, finding.location, finding.code))
    unresolved = resolver_for(source, workspace, task.settings).unresolved()
    crashers = [
        f"1: the imported {path.name} crashes the parser (TL004), so what comes from it is unknown"
        for path in workspace.crashers_met()
        if path != task.path
    ]
    pins = pins_for(workspace, task.path, dict(task.settings.versions), source.document)
    notices, versions = suppressions.notices + crashers, list(pins.origins.values())
    missing = [
        Notice(each, None, _NO_SUCH_ROOT) for each in task.settings.source_roots if not workspace.is_folder(each)
    ]
    return FileResult(task.path, findings, notices, unresolved, versions=versions, setup_notices=pins.notices + missing)


def is_fixable(finding: Finding, mode: FixMode | None) -> bool:
    return can_be_ignored(finding) if mode == "ignore" else can_be_fixed(finding, mode)


def _fix(task: Task, original: bytes, workspace: Workspace) -> FileResult:
    data, result = original, _check(task, original, workspace)
    fixed: list[Finding] = []
    for _ in range(_MAX_FIX_PASSES):
        fixable = [finding for finding in result.findings if is_fixable(finding, task.fix)]
        if fixable and task.fix == "ignore":
            fixable = list(with_ignore_comments(workspace.parse(task.path, data), fixable))
        data, applied = apply_fixes(open_document(task.path, data), fixable) if fixable else (data, [])
        if not applied:
            break
        fixed += applied
        result = _check(task, data, workspace)
    if data != original:
        result.fixed, result.original_data, result.fixed_data = fixed, original, data
    return result

"""Code actions: each fix, a comment that ignores a finding, and all the safe fixes at once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import partial

from lsprotocol import types
from lsprotocol.converters import get_converter

from torchlint.engine.files import is_fixable
from torchlint.findings import Finding
from torchlint.reports.lsp import code_units
from torchlint.reports.text import newline_of, printable
from torchlint.server.checking import Checker
from torchlint.server.jobs import remedies
from torchlint.server.snapshot import BOM, OpenFile, Part, Snapshot
from torchlint.source.document import NEWLINE, Document, split_lines
from torchlint.source.opening import open_document

QUICK_FIX = "quickfix"
FIX_ALL = "source.fixAll.torchlint"
FIX_NOTEBOOK = f"notebook.{FIX_ALL}"  # on save, VS Code asks the first cell for it, even a Markdown one
KINDS = (QUICK_FIX, FIX_ALL, FIX_NOTEBOOK)

_structure = get_converter().structure


def diagnostic(snapshot: Snapshot, finding: Finding) -> types.Diagnostic:
    fields = snapshot.diagnostic(finding)
    del fields["data"]["fix"]  # it is worked out when a code action is asked for
    return _structure(fields, types.Diagnostic)


def code_actions(
    checker: Checker, snapshot: Snapshot, params: types.CodeActionParams, is_versioned: bool
) -> Iterator[types.CodeAction]:
    """`is_versioned` says that the editor takes edits with a version, and so can refuse them once the text moves on."""
    uri, only = params.text_document.uri, params.context.only
    fix_all = partial(_fix_all, checker, snapshot, is_versioned)
    if only and _is_wanted(FIX_NOTEBOOK, only):
        for notebook in (each for each in snapshot.files.values() if uri in each.cell_uris):
            yield from fix_all(FIX_NOTEBOOK, notebook, list(notebook.parts))
    if (place := snapshot.find(uri)) is None:
        return
    file, cell = place
    rows = range(params.range.start.line + 1, params.range.end.line + 2)

    def is_near(finding: Finding) -> bool:
        return finding.cell == cell and finding.location.row < rows.stop and rows.start <= finding.end_location.row

    if _is_wanted(QUICK_FIX, only) and any(map(is_near, checker.check(snapshot, file).result.findings)):
        near = list(filter(is_near, checker.findings_with_fixes(snapshot, file)))
        fixable, ignorable = checker.ask(snapshot, partial(remedies, file.path, near))
        for finding in (*fixable, *ignorable):
            assert finding.fix is not None
            is_safe = finding.fix.applicability == "safe"
            edits = [_structure(edit, types.TextEdit) for edit in snapshot.edits(finding)]
            yield types.CodeAction(
                f"torchlint: {printable(finding.fix.message)}{'' if is_safe else ' (unsafe)'}",
                QUICK_FIX,
                [diagnostic(snapshot, each) for each in near if _is_same(each, finding)],
                is_preferred=is_safe and finding in fixable,
                edit=_workspace_edit({file.parts[cell]: edits}, is_versioned),
            )
    # An editor asks of its own accord after each keystroke, and the next diagnostics would wait for the fixes.
    is_unasked = not only and params.context.trigger_kind == types.CodeActionTriggerKind.Automatic
    if _is_wanted(FIX_ALL, only) and not is_unasked:
        yield from fix_all(FIX_ALL, file, [cell])


def _fix_all(
    checker: Checker, snapshot: Snapshot, is_versioned: bool, kind: str, file: OpenFile, cells: Sequence[int | None]
) -> Iterator[types.CodeAction]:
    findings = checker.findings_with_fixes(snapshot, file)
    has_a_fix = any(is_fixable(each, "safe") and each.cell in cells for each in findings)
    if has_a_fix and (fixed := checker.fixed(snapshot, file)):
        documents = [open_document(file.path, data) for data in (file.data, fixed)]
        edits = {file.parts[cell]: _changed_lines(file, cell, documents, snapshot.encoding) for cell in cells}
        if changes := {part: each for part, each in edits.items() if each}:
            yield types.CodeAction("torchlint: Apply all safe fixes", kind, edit=_workspace_edit(changes, is_versioned))


def _is_same(first: Finding, second: Finding) -> bool:
    return (first.code, first.location) == (second.code, second.location)


def _is_wanted(kind: str, only: Sequence[str] | None) -> bool:
    return not only or any(kind == each or kind.startswith(each + ".") for each in only)


def _workspace_edit(changes: Mapping[Part, list[types.TextEdit]], is_versioned: bool) -> types.WorkspaceEdit:
    if not is_versioned:
        return types.WorkspaceEdit(changes={part.uri: edits for part, edits in changes.items()})
    return types.WorkspaceEdit(
        document_changes=[
            types.TextDocumentEdit(types.OptionalVersionedTextDocumentIdentifier(part.uri, part.version), edits)
            for part, edits in changes.items()
        ]
    )


def _changed_lines(
    file: OpenFile, cell: int | None, documents: Sequence[Document], encoding: str
) -> list[types.TextEdit]:
    """Only the lines that differ, so that the cursor and the marks on the others stay."""
    text = file.parts[cell].text
    lead = BOM * file.hidden(cell, 1)
    before, after = (lead + each.source(cell) for each in documents)
    if before != NEWLINE.sub("\n", text):
        return []  # the file's encoding lacks some character, which a rewritten line would lose
    old, new = split_lines(before), split_lines(after)

    def position(line: int) -> types.Position:
        is_past_the_end = line == len(old) and not before.endswith("\n")
        return types.Position(line - 1, code_units(old[-1], encoding)) if is_past_the_end else types.Position(line, 0)

    return [
        types.TextEdit(types.Range(position(start), position(end)), "".join(new[i:j]).replace("\n", newline_of(text)))
        for change, start, end, i, j in SequenceMatcher(None, old, new).get_opcodes()
        if change != "equal"
    ]

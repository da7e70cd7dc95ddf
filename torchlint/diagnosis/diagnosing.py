"""Picks the failure out of the pasted tracebacks, and names its cause as surely as the evidence allows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from torchlint.config.settings import Configuration
from torchlint.diagnosis.case import Case, called_name, own_nodes, statement_of
from torchlint.diagnosis.causes import NO_RULE, Cause, as_cause, finding_at
from torchlint.diagnosis.checkpoints import Inspection
from torchlint.diagnosis.hints import HINTS
from torchlint.diagnosis.known_errors import recognize
from torchlint.diagnosis.known_errors.entry import KnownError
from torchlint.diagnosis.linking import explaining
from torchlint.diagnosis.locating import Locator, OwnFrame
from torchlint.diagnosis.origins import origins, origins_through_calls
from torchlint.diagnosis.pasted import Traceback
from torchlint.diagnosis.sizes import traced
from torchlint.diagnosis.suspects import LEADS, SUSPECTS
from torchlint.engine.knowledge import facts_of
from torchlint.engine.presenting import step_at, verdict_finding
from torchlint.findings import Finding, Step
from torchlint.flow.events import Note, Site
from torchlint.source import tree
from torchlint.source.document import Location
from torchlint.source.workspace import Workspace

_MAX_SUSPECTS = 3
_MAX_NOTES = 6
_CHECKPOINT_ERRORS = ("weight-not-loaded", "meta-weight", "damaged-checkpoint", "missing-keys")


@dataclass(frozen=True)
class Request:
    tracebacks: Sequence[Traceback]
    pasted_from: Path  # where a cause goes that has no place in the project
    files: Sequence[Path]
    configuration: Configuration
    checkpoint: Inspection | None = None


@dataclass(frozen=True)
class Diagnosis:
    error: str
    known: KnownError | None
    frames: Sequence[OwnFrame]
    causes: Sequence[Cause]


@dataclass(frozen=True)
class _Failure:
    traceback: Traceback
    frames: list[OwnFrame]
    known: KnownError | None


def diagnose(request: Request, workspace: Workspace) -> Diagnosis:
    locator = Locator(request.files, workspace)
    failure = _choose([_failure(each, locator, workspace) for each in request.tracebacks])
    message = " ".join(failure.traceback.message.replace("`", "").split())
    case = Case(message, failure.frames, request.files, workspace, request.configuration)
    error, known = failure.traceback.summary or "the traceback ends before its error", failure.known
    if known and known.needs_a_rule and not explaining(case, known)[0]:
        known = None
    if known is None:
        label = "the innermost frame of your own code" if case.frames else ""
        causes = [
            as_cause(finding_at(_place(case, request, label), NO_RULE, "unknown-error", error, ""), "not recognized")
        ]
    else:
        causes = _causes(case, known, request)
    return Diagnosis(error, known, failure.frames, causes)


def _failure(traceback: Traceback, locator: Locator, workspace: Workspace) -> _Failure:
    frames = [own for frame in traceback.frames if (own := locator.locate(frame))]
    under = list(takewhile(lambda frame: locator.locate(frame) is None, reversed(traceback.frames)))
    surroundings = [f"{frame.path} {frame.function}" for frame in reversed(under)]
    if statement := statement_of(frames[-1], workspace) if frames else None:
        surroundings[:0] = [statement.source.text(node) for node in own_nodes(statement) if isinstance(node, tree.Call)]
    return _Failure(traceback, frames, recognize(traceback, "\n".join(surroundings)))


def _choose(failures: Sequence[_Failure]) -> _Failure:
    """The last error that is known, where it was first raised: later ones only wrap it, or are the launcher's."""
    first_hand = [each for each in failures if not (each.known and each.known.is_secondary)]
    failures = first_hand if any(each.frames for each in first_hand) else failures
    real = [each for each in failures if each.traceback.frames] or failures
    own = [each for each in real if each.frames]
    # An optional import that fails is often the start of a chain, and no part of its cause.
    known = (e for e in reversed(real) if e.known and (not e.known.needs_a_rule or e is (own or real)[-1]))
    last = next(known, None)
    if last is None and not own:  # a process that was aborted leaves only its launcher's traceback
        last = next((each for each in failures if each.known and not each.known.needs_a_rule), None)
        real = failures if last else real
    if last is None or last.known is None:
        return (own or real)[-1]
    chosen = next((each for each in own if each.known and each.known.pattern == last.known.pattern), last)
    # An error that a library raised and wrapped has the user's frames only in the wrapper's traceback.
    later = [each for each in real[real.index(chosen) :] if each.frames]
    return replace(chosen, frames=later[0].frames) if later else chosen


def _causes(case: Case, known: KnownError, request: Request) -> list[Cause]:
    call = _call_concerned(case, known)
    place = _place(case, request, "the error is raised in here" if case.frames else "", call)
    checkpoint = request.checkpoint if known.name in _CHECKPOINT_ERRORS else None
    if checkpoint and checkpoint.faults:
        remedy = "download or convert the checkpoint again"
        messages = [f"in {checkpoint.folder}, {fault}" for fault in checkpoint.faults]
        found = [finding_at(place, NO_RULE, known.name, message, remedy) for message in messages]
        return [replace(as_cause(each, "outside the source"), severity="error") for each in found]

    shown, possible = ([verdict_finding(verdict) for verdict in each] for each in explaining(case, known))
    suspects = list(SUSPECTS[known.name](case)) if known.name in SUSPECTS else []
    shapes: list[Note] = []
    if known.topic == "shape" and not shown:
        layers, shapes = traced(case, known)
        suspects += layers
    if shown:  # only another rule's finding can still tell why it came to that
        suspects = [each for each in suspects if each.code not in (NO_RULE, *(other.code for other in shown))]
    suspects = _first_at_each_place([*suspects, *possible])[:_MAX_SUSPECTS]
    causes = [as_cause(each, "shown") for each in shown] + [
        as_cause(_leading_to(e, place, case), "suspected") for e in suspects
    ]
    if causes and (shown or not known.is_outside):
        return causes

    message, remedy = known.meaning, (known.name in HINTS and HINTS[known.name](case.message)) or known.help
    if checkpoint and known.name == "weight-not-loaded":
        message = f"a weight was never loaded, though the shards in {checkpoint.folder} have all that their index lists"
        remedy = "see that this is the checkpoint being loaded, and that it was saved from this architecture"
    notes = [] if known.is_outside else _notes(case, known, call, shapes)
    finding = finding_at(place, NO_RULE, known.name, message, remedy, tuple(step_at(*note) for note in notes))
    return [as_cause(finding, "outside the source" if known.is_outside else "suspected"), *causes]


def _first_at_each_place(findings: Sequence[Finding]) -> list[Finding]:
    first: dict[object, Finding] = {}
    for each in findings:
        first.setdefault((each.code, each.filename, each.cell, each.location), each)
    return list(first.values())


def _leading_to(suspect: Finding, failure: Step, case: Case) -> Finding:
    return replace(suspect, trace=(*suspect.trace, failure)) if case.frames else suspect


def _call_concerned(case: Case, known: KnownError) -> Site | None:
    if case.innermost is None:
        return None
    calls = (node for node in own_nodes(case.innermost) if called_name(node) in known.calls.split())
    return next(map(case.innermost.at, calls), None)


def _place(case: Case, request: Request, label: str, call: Site | None = None) -> Step:
    if call:
        return step_at(call, label)
    if not case.frames:
        return Step(request.pasted_from, None, Location(1, 1), Location(1, 1), label)
    frame = case.frames[-1]
    line = frame.line.rstrip()
    start = Location(frame.row, len(line) - len(line.lstrip()) + 1)
    return Step(frame.path, frame.cell, start, Location(frame.row, len(line) + 1), label)


def _notes(case: Case, known: KnownError, call: Site | None, shapes: list[Note]) -> list[Note]:
    """What is known of the values in the statement that failed, else where they come from."""
    statement = case.innermost
    if statement is None:
        return []
    notes = LEADS[known.name](case) if known.name in LEADS else shapes
    source = statement.source
    names = [node for node in own_nodes(statement) if isinstance(node, tree.Name | tree.Attribute)]
    topic = known.topic if known.topic != "shape" else None
    facts = facts_of(names, source, case.workspace, case.configuration.settings(source.path)) if topic else {}
    notes += [
        Note(fact.decided_at, f"the {topic} of `{source.text(node)}` is {fact.text}")
        for node, own in facts.items()
        for fact in own
        if fact.topic == topic and fact.decided_at
    ]
    if not notes and call and isinstance(call.node, tree.Call):
        notes = [note for argument in call.node.arguments for note in origins(call.at(argument.value))]
    if known.topic in ("shape", "dtype") and len(notes) < _MAX_NOTES:
        notes += [note for node in names for note in origins_through_calls(statement.at(node), case)]
    firsts: dict[Site, Note] = {}
    return [firsts.setdefault(each.site, each) for each in notes if each.site not in firsts][:_MAX_NOTES]

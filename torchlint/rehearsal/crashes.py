"""A crash as a finding: the rule that explains it, or else the error with the history of its operands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from click import unstyle

from torchlint.config.settings import Configuration
from torchlint.diagnosis.causes import NO_RULE, Cause, finding_at
from torchlint.diagnosis.diagnosing import Request, diagnose
from torchlint.diagnosis.known_errors.entry import KnownError
from torchlint.diagnosis.pasted import Frame, Traceback, squeezed
from torchlint.findings import Finding
from torchlint.rehearsal.places import Places, as_step, on_other_lines
from torchlint.rules.registry import find_rule
from torchlint.runtime.guest.protocol import Crash

_MOST_CALLERS = 2
_MAX_MESSAGE = 300


def crash_finding(crash: Crash, places: Places, files: Sequence[Path], configuration: Configuration) -> Finding | None:
    """None for a test that fails for a reason of its own."""
    label = f"`{crash.call}` gets {_listed(crash.operands)}" if crash.operands else "the error is raised here"
    *callers, line = [each for each in crash.own_lines if places.text(each)] or [("", 0)]
    here = places.step(line, label)
    diagnosis = diagnose(Request([_traceback(crash, places)], here.filename, files, configuration), places.workspace)
    if crash.is_in_a_test and not (diagnosis.known or crash.operands):
        return None
    history = places.steps(crash.trace)
    if shown := next((each for each in diagnosis.causes if each.certainty == "shown"), None):
        raised = replace(here, message=f"the run ends in {_summary(crash)}")
        return replace(_plain(shown), trace=(*shown.trace, *on_other_lines(history, [shown, *shown.trace]), raised))

    suspects = [each for each in diagnosis.causes if each.code != NO_RULE]
    history += tuple(as_step(each, f"may be the cause: {_plain(each).message} ({each.code})") for each in suspects)
    # What the source says is also about values that are no tensors.
    deduced = [step for each in diagnosis.causes if each.code == NO_RULE for step in each.trace]
    calls = places.steps((*each, "reached through this call") for each in callers[::-1][:_MOST_CALLERS])
    for steps in (() if history else deduced, calls):
        history += on_other_lines(steps, [here, *history])
    code, name = _code_and_name(crash, diagnosis.known)
    remedy = diagnosis.known.help if diagnosis.known else ""
    return replace(finding_at(here, code, name, _summary(crash), remedy, history), severity="error")


def _traceback(crash: Crash, places: Places) -> Traceback:
    own = set(map(tuple, crash.own_lines))
    frames = [
        Frame(name.replace("\\", "/"), row, function, code, code)
        for name, row, function in crash.frames
        for code in [squeezed(places.text((name, row))) if (name, row) in own else ""]
    ]
    return Traceback(frames, crash.kind, crash.message)


def _code_and_name(crash: Crash, known: KnownError | None) -> tuple[str, str]:
    if known is None:
        return NO_RULE, "failed-call" if crash.operands else "unknown-error"
    rules = known.here.split()
    name = "operand-shapes" if "operand-shapes" in rules and not crash.has_parameter else known.rule
    return (find_rule(name).code, name) if name else (NO_RULE, known.name)


def _summary(crash: Crash) -> str:
    """With the second line, where the first only introduces it."""
    first, second, *_ = (*map(str.strip, unstyle(crash.message).split("\n")), "")
    text = ": ".join(filter(None, (crash.kind, f"{first} {second}" if first.endswith(":") else first)))
    return text if len(text) <= _MAX_MESSAGE else f"{text[:_MAX_MESSAGE]}..."


def _plain(cause: Cause) -> Finding:
    fields = {name: value for name, value in vars(cause).items() if name != "certainty"}
    return replace(Finding(**fields), message=cause.message.removeprefix(f"{cause.certainty}: "))


def _listed(texts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(texts[:-1]), texts[-1])))

"""Hover: a rule's page, or what the analysis knows about a value. The user's text goes only into code spans."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from lsprotocol import types

from torchlint.engine.knowledge import Known, known_at
from torchlint.findings import Step
from torchlint.reports.text import printable
from torchlint.rules.registry import UnknownRule, find_rule, page
from torchlint.server.buffers import index_in
from torchlint.server.checking import Checker
from torchlint.server.snapshot import OpenFile, Snapshot

_MAX_QUOTED = 80
_MARKUP = re.compile(r"[\\`*_\[\]<>&!|~]")


def hover_text(checker: Checker, snapshot: Snapshot, uri: str, position: types.Position) -> str | None:
    if (place := snapshot.find(uri)) is None:
        return None
    file, cell = place
    line = file.parts[cell].line(position.line)
    if manual := _rule_page(line, index_in(line, position, snapshot.encoding)):
        return manual
    if (settings := checker.check(snapshot, file).settings) is None:
        return None
    job = partial(known_at, file.path, cell, snapshot.location(file, cell, position), settings)
    return _rendered(checker.ask(snapshot, job), snapshot, file) or None


def _rule_page(line: str, index: int) -> str | None:
    word = next((each[0] for each in re.finditer(r"[\w-]+", line) if each.start() <= index < each.end()), "")
    with suppress(UnknownRule):
        # Outside a comment a rule's name is a subtraction.
        return page(find_rule(word)) if word.startswith("TL") or "#" in line[:index] else None
    return None


def _rendered(facts: Sequence[Known], snapshot: Snapshot, file: OpenFile) -> str:
    kinds = dict.fromkeys(_text(fact.text) for fact in facts if fact.topic == "kind")
    lines = [f"**{' or '.join(kinds)}**", ""] if kinds else []
    for topic in dict.fromkeys(fact.topic for fact in facts):
        own = [fact for fact in facts if fact.topic == topic and (topic != "kind" or fact.decided_at)]
        for i, fact in enumerate(own):
            place = f", {_place(fact.decided_at, snapshot, file)}" if fact.decided_at else ""
            what = "made" if topic == "kind" else f"{topic}: {_text(fact.text)}"
            lines.append(f"- {'or ' * bool(i)}{what}{place}")
    return "\n".join(lines).strip()


def _place(step: Step, snapshot: Snapshot, file: OpenFile) -> str:
    words = [_code(step.filename.name)] * (step.filename != file.path) + [f"cell {step.cell}"] * bool(step.cell)
    line = (snapshot.texts.line(step.filename, step.cell, step.location.row) or "").strip()
    quoted = line if len(line) <= _MAX_QUOTED else line[:_MAX_QUOTED] + "..."
    return f"at {' '.join([*words, f'line {step.location.row}'])}: {_code(quoted)}"


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{printable(text)}{padding}{fence}"

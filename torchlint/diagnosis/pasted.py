"""Finds tracebacks in pasted text.

Lines mean little here, since a logger may prefix them and a chat may join them. So the text is scanned for three
kinds of landmark (headers, frames and errors), and whatever lies between two of them belongs to the first.
"""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from torchlint.source.document import NEWLINE

_COLOUR = re.compile(r"(?:\x1b|\\u001b|\\x1b)\[[\d;?]*[A-Za-z]")
# What forums and word processors make of quotes, dashes and spaces, and the side of rich's box.
_DECORATION = str.maketrans("\u201c\u201d\u2018\u2019\u2013\u2014\u00a0\u2502", "\"\"''--  ")
_ESCAPED_BREAK = re.compile(r"\\n\s+File \\?\"")
_ESCAPE = re.compile(r"\\([\\\"'nrt])")
_RANK = re.compile(r"\[(?:rank|default)(\d+)\]:")

_ERROR = r"(?:\w+\.)*(?:[A-Z]\w*(?:Error|Exception|Interrupt|Exit)|Exception|StopIteration)"
_FUNCTION = r"(?P<function><cell line: \d+>|[\w<>.*]+)"
_HEADERS = (
    rf"(?:(?<![\w.]){_ERROR}\s+(?=Traceback))?(?:Traceback )?\(most recent call (?P<order>last|first)\)",
    r"Exception has occurred: (?P<error>[\w.]+)(?:\s+\(note: [^)]*\))?",  # debugpy
    r"During handling of the above exception|The above exception was the direct cause",
)
_FRAMES = (
    # PowerShell and mail programs wrap a long line, at a space or within the path.
    rf'File\s+"(?P<path>[^"\n]+(?:\n[^"\n]+){{0,3}})",\s+line\s+(?P<row>\d+)(?:,?\s+in\s+{_FUNCTION})?',
    rf'File (?P<path>(?:(?!File )[^"\n]){{1,300}}?\.py):(?P<row>\d+)(?:, in {_FUNCTION})?',  # IPython
    rf"(?P<path>(?:Cell|Input) In ?\[\d+\])(?:, line (?P<row>\d+))?(?:, in {_FUNCTION})?",
    rf"(?<!\S)(?P<path>\S+\.py|<ipython-input-[\w-]+>) in {_FUNCTION}(?=[\s\S]{{0,2000}}?-> *\d)",  # IPython 7
    rf"(?<!\S)(?P<path>\S+\.py):(?P<row>\d+):? in {_FUNCTION}",  # rich, and pytest's short style
    rf"(?<!\S)(?P<path>\S+\.py)\((?P<row>\d+)\){_FUNCTION}\(\)",  # pdb
    r"^> {3}(?=[\s\S]{0,4000}?^(?P<path>\S+\.py):(?P<row>\d+): ?\w*$)",  # pytest names the place after the code
)
_ERRORS = (
    rf"(?<![\w.])(?P<error>{_ERROR})(?::|[ \t]*$)",
    r"^(?P<error>\w+Warning):",  # raised, since one that is only printed comes after its place
    r"(?P<error>ProcessGroupNCCL)\.cpp:\d+\](?=.{0,80}Watchdog caught)",  # it aborts the process, with no traceback
)
_FROM_THE_GPU = ("CUDA error", "cuDNN error")
_KERNEL_ASSERTION = re.compile(r"thread: \[[\d,]+\] (Assertion .{1,200}? failed)")
_PATTERNS = [
    (kind, re.compile(pattern, re.MULTILINE))
    for kind, patterns in (("header", _HEADERS), ("frame", _FRAMES), ("error", _ERRORS))
    for pattern in patterns
]
_IS_SOURCE = re.compile(r"(?:\b(?:raise|except|import) +|\b\d+ {4,})$")  # what comes before an error's name in code
_ARROW = re.compile(r"(?:-+>|\u2771) *(\d+)\s")
_INSTALLED = re.compile(r"(?:^|/)(?:site|dist)-packages/")
_STANDARD = re.compile(r"/lib/python[\d.]+/|/Lib/|^<frozen")
_OUTERMOST = ("<module>", "_run_module_as_main", "_bootstrap")
_MAX_BETWEEN = 4000


@dataclass(frozen=True)
class Frame:
    path: str  # with forward slashes
    row: int | None
    function: str | None
    quoted: str  # the text after the frame, from its own line of code on, with no whitespace
    excerpt: str  # likewise, with the lines before it that IPython shows

    @property
    def installed_as(self) -> str | None:
        """The path within the packages folder."""
        return _INSTALLED.split(self.path)[-1] if _INSTALLED.search(self.path) else None

    @property
    def is_library(self) -> bool:
        return bool(self.installed_as or _STANDARD.search(self.path))


@dataclass(frozen=True)
class Traceback:
    frames: Sequence[Frame]  # outermost first
    error: str  # the exception's class, or empty where the paste lacks it
    message: str

    @property
    def summary(self) -> str:
        first = self.message.partition("\n")[0]
        return ": ".join(filter(None, (self.error, first if len(first) <= 200 else first[:200] + "...")))


@dataclass(frozen=True)
class _Landmark:
    kind: str
    fields: dict[str, str | None]
    after: str


def squeezed(text: str) -> str:
    return "".join(text.split())


def read_tracebacks(text: str) -> list[Traceback]:
    """In the order of the text. An error that is quoted with no frames counts too."""
    text = _cleaned(text)
    groups: list[list[_Landmark]] = [[]]
    for landmark in _landmarks(text):
        if landmark.kind == "header":
            groups.append([])
        groups[-1].append(landmark)
    found: list[Traceback] = []
    for traceback in (each for group in groups for each in _tracebacks(group)):
        if not traceback.error and found and not found[-1].frames:  # the error stands above the header
            traceback = Traceback(traceback.frames, found[-1].error, found.pop().message)
        found.append(traceback)
    assertion = _KERNEL_ASSERTION.search(text)
    return _with_assertion(found, assertion[1]) if assertion else found


def _with_assertion(tracebacks: list[Traceback], assertion: str) -> list[Traceback]:
    """A GPU kernel prints what went wrong, and Python later raises only that something did."""
    return [
        replace(each, message=f"{assertion}: {each.message}") if each.message.startswith(_FROM_THE_GPU) else each
        for each in tracebacks or [Traceback((), "RuntimeError", "CUDA error")]
    ]


def _cleaned(text: str) -> str:
    text = html.unescape(text) if "&quot;" in text or "&lt;module&gt;" in text else text
    lines = NEWLINE.split(_COLOUR.sub("", text).translate(_DECORATION))
    # The ranks of a distributed job write over one another.
    lines.sort(key=lambda line: int(found[1]) if (found := _RANK.search(line)) else -1)
    return "\n".join(_ESCAPE.sub(_unescaped, line) if _ESCAPED_BREAK.search(line) else line for line in lines)


def _unescaped(found: re.Match[str]) -> str:
    return {"n": "\n", "r": "", "t": "\t"}.get(found[1], found[1])


def _landmarks(text: str) -> Iterator[_Landmark]:
    matches = [(found, kind) for kind, pattern in _PATTERNS for found in pattern.finditer(text)]
    kept: list[tuple[re.Match[str], str]] = []
    for found, kind in sorted(matches, key=lambda match: match[0].start()):
        is_source = kind == "error" and _IS_SOURCE.search(text, max(found.start() - 80, 0), found.start())
        if not is_source and (not kept or found.start() >= kept[-1][0].end()):
            kept.append((found, kind))
    end = len(text)
    landmarks = []
    for found, kind in reversed(kept):
        landmarks.append(_Landmark(kind, found.groupdict(), text[found.end() : min(end, found.end() + _MAX_BETWEEN)]))
        end = end if kind == "error" else found.start()  # a message may quote another error
    return reversed(landmarks)


def _tracebacks(group: Sequence[_Landmark]) -> Iterator[Traceback]:
    """`group` runs from one header to the next."""
    frames = [i for i, each in enumerate(group) if each.kind == "frame"]
    errors = [i for i, each in enumerate(group) if each.fields.get("error")]
    if not frames:
        yield from (_traceback([], group[i]) for i in errors)
        return
    closing = max((i for i in errors if i - 1 in frames), default=None)
    error = max(errors, default=None) if closing is None else closing
    own = [_frame(group[i]) for i in frames if closing is None or i < closing]
    order = group[0].fields.get("order")
    is_from_a_debugger = group[0].kind == "header" and 0 in errors
    prior = 1.5 if order == "last" else -1.5 if order or is_from_a_debugger else -0.5 if closing is None else 0.5
    if prior + _outwardness(own) - _outwardness(own[::-1]) < 0:
        own.reverse()
    yield _traceback(own, None if error is None else group[error])


def _outwardness(frames: Sequence[Frame]) -> int:
    """The evidence that the first frame is the outermost: each frame calls the next, and libraries come last."""
    names = [(frame.function or "").rpartition(".")[2] for frame in frames]
    calls = sum(bool(name) and f"{name}(" in frame.quoted for frame, name in zip(frames, names[1:], strict=False))
    enters_a_library = any(not outer.is_library and inner.is_library for outer, inner in pairwise(frames))
    return calls + (names[0] in _OUTERMOST) + (enters_a_library and frames[-1].is_library)


def _frame(landmark: _Landmark) -> Frame:
    fields, after = landmark.fields, landmark.after
    arrow = _ARROW.search(after)
    row = fields.get("row") or (arrow and arrow[1])
    function = fields.get("function")
    return Frame(
        re.sub(r"\\+", "/", (fields["path"] or "").replace("\n", "")),
        int(row[:9]) if row else None,
        "<module>" if function and function.startswith("<cell") else function,
        squeezed(after[arrow.end() :] if arrow and arrow[1] == row else after),
        squeezed(after),
    )


def _traceback(frames: Sequence[Frame], error: _Landmark | None) -> Traceback:
    if error is None:
        return Traceback(frames, "", "")
    message = re.split(r"\n\s*\n", error.after.lstrip(" \t").removeprefix("\n"))[0]
    return Traceback(frames, error.fields["error"] or "", message.strip())

"""Tests a rule or a spec file on programs whose lines are marked, as torchlint's own tests do.

A line that must have a finding ends in `# error: NAME`, `# warning: NAME` or `# advice: NAME`.
"""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from torchlint.config.options import read_options
from torchlint.config.settings import Configuration
from torchlint.engine.api import StrPath, check_with, fix_with

__all__ = ["MARKER", "Case", "assert_findings", "read_cases"]

MARKER = re.compile(r" *# (error|warning|advice): ([A-Za-z0-9-]+)")
_BLOCK = re.compile(r"^```(\w+) ?(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

_Mark = tuple[str, int, str, str]  # file, row, severity, rule


@dataclass
class Case:
    """A small project. `fixed` has its main.py after the "safe" or the "unsafe" fixes."""

    title: str
    text: str
    files: dict[str, str] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)

    def expected(self) -> list[_Mark]:
        return sorted(
            (name, row, severity, rule)
            for name, code in self.files.items()
            for row, line in enumerate(code.split("\n"), start=1)
            for severity, rule in MARKER.findall(line)
        )

    def write(self, folder: Path) -> None:
        """Without the markers."""
        (folder / ".git").mkdir(exist_ok=True)
        for name, code in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(MARKER.sub("", code), encoding="utf-8")


def read_cases(file: StrPath, preamble: bool = False) -> list[Case]:
    """Each `## Heading` of a Markdown file is a case, and each fenced block in it a file.

    That is `main.py`, unless a name follows the language. A block marked `safe` or `unsafe` is main.py after those
    fixes, and `no-fix` says that main.py must not change. With `preamble`, the block before the first heading is put at
    the top of each case's Python files.
    """
    top, *sections = re.split(r"^## ", Path(file).read_text(encoding="utf-8-sig"), flags=re.MULTILINE)
    shared = "".join(block[2] for block in _BLOCK.findall(top)) if preamble else ""
    cases = []
    for section in sections:
        case = Case(section.partition("\n")[0], section)
        for language, name, code in _BLOCK.findall(section):
            code = shared + code if language == "python" else code
            if name in ("safe", "unsafe"):
                case.fixed[name] = code
            elif name == "no-fix":
                case.files["main.py"], case.fixed["unsafe"] = code, MARKER.sub("", code)
            else:
                case.files[name or "main.py"] = code
        cases.append(case)
    return cases


def assert_findings(
    program: str | Mapping[str, str] | Case,
    *,
    plugins: Sequence[str] = (),
    libraries: Sequence[StrPath] = (),
    select: Sequence[str] | None = None,
) -> None:
    """Checks one file's text, several by their names, or a case. Any finding that isn't marked fails too."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    files = {"main.py": program} if isinstance(program, str) else program
    case = files if isinstance(files, Case) else Case("", "", {k: textwrap.dedent(v) for k, v in files.items()})
    if not case.files:
        raise AssertionError(f"the case {case.title!r} has no program")
    table = {"plugins": plugins, "libraries": [os.fspath(each) for each in libraries]}
    options = read_options(table if select is None else {**table, "select": select}, Path.cwd(), "")
    with TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        case.write(folder)
        configuration = Configuration([options])
        found = {
            (each, (each.filename.relative_to(folder).as_posix(), each.location.row, each.severity, each.name))
            for each in check_with(configuration, [folder])
        }
        if sorted(mark for _, mark in found) != case.expected():
            messages = [f"{_shown(mark)}: {each.message}" for each, mark in found]
            raise AssertionError(_listed("marked", map(_shown, case.expected())) + _listed("found", messages))
        original = MARKER.sub("", case.files.get("main.py", ""))
        for grade, expected in {"safe": original, **case.fixed}.items() if case.fixed else ():
            fixed = fix_with(configuration, original, folder / "main.py", unsafe=grade == "unsafe")
            if fixed != expected:
                raise AssertionError(f"the {grade} fixes should give:\n{expected}\nand give:\n{fixed}")


def _shown(mark: _Mark) -> str:
    return "{}:{}: {}: {}".format(*mark)


def _listed(heading: str, lines: Iterable[str]) -> str:
    return f"\n{heading}:" + ("".join(f"\n  {line}" for line in sorted(lines)) or " nothing")

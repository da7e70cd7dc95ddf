"""Reads the programs in a rule page or in tests/cases.

Each `## Heading` is a case, and each fenced block in it a file: `main.py`, unless a name follows the language. A line
that must have a finding ends in `# error: name` or `# warning: name`. In tests/cases, a block marked `safe` or `unsafe`
is main.py after `--fix` or `--fix --unsafe-fixes`, and `no-fix` after the language says that main.py must not change.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

MARKER = re.compile(r" *# (error|warning|advice): ([a-z0-9-]+)")
_BLOCK = re.compile(r"^```(\w+) ?(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass
class Case:
    title: str
    text: str
    files: dict[str, str] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)

    def expected(self):
        return sorted(
            (name, row, severity, rule)
            for name, code in self.files.items()
            for row, line in enumerate(code.split("\n"), start=1)
            for severity, rule in MARKER.findall(line)
        )

    def write(self, folder: Path):
        (folder / ".git").mkdir(exist_ok=True)
        for name, code in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(MARKER.sub("", code), encoding="utf-8")


def read_cases(file: Path, preamble: bool = False):
    """With `preamble`, the block before the first heading is put at the top of each case's Python files."""
    top, *sections = re.split(r"^## ", file.read_text(encoding="utf-8"), flags=re.MULTILINE)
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

"""Files with a requirement on each line: pip's, and what `conda list` and `pip list` print."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from torchlint.config.pins.entries import Entry, Include, Pin
from torchlint.config.pins.specs import read_requirement, read_requirements

_COMMENT = re.compile(r"(?:^|\s)#.*|#(?!\w+=)[^/]*$")  # but not a URL's `#egg=`
_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[ =]*(.+)")
_PREFIX = re.compile(r"^(?:-e|--editable|[-*])[ =]+")  # or the bullet of a list that was pasted
_OPTIONS = re.compile(r"\s-(?:-\w|[cfi]\b).*")
_INSTALL = re.compile(r"(?:[!%$] ?)?(?:uv |\S+ -m )?(?:pip3?|conda|mamba|micromamba) install (.*)")
_TAKE_A_VALUE = "-c --channel -n --name -f --find-links -i --index-url --extra-index-url".split()
_QUOTED = re.compile(r"(['\"])(.*)\1,?")


def read_requirements_file(text: str) -> Iterator[Entry]:
    for row, line in logical_lines(text):
        yield from (replace(entry, row=row) for entry in read_line(line))


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and each with the row on which it starts."""
    start, parts = 1, []
    for row, line in enumerate([*text.split("\n"), ""], start=1):
        line = _COMMENT.sub("", line).strip().lstrip("\ufeff")  # files that were joined each bring a mark
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield start, " ".join("".join(parts).split())
            start, parts = row + 1, []


def read_line(line: str) -> Iterator[Entry]:
    if included := _INCLUDE.fullmatch(line):
        yield from _include(included[1].strip("'\""))
    elif _INSTALL.fullmatch(line):
        yield from read_install_command(line)
    else:
        requirement = _OPTIONS.sub("", _PREFIX.sub("", line))
        quoted = _QUOTED.fullmatch(requirement)
        yield from filter(None, [read_requirement(quoted[2] if quoted else requirement)])


def read_install_command(line: str) -> Iterator[Pin]:
    if command := _INSTALL.fullmatch(line):
        with suppress(ValueError):  # the shell wouldn't run it either
            words = shlex.split(command[1])
            yield from read_requirements(word for before, word in pairwise(["", *words]) if before not in _TAKE_A_VALUE)


def _include(name: str) -> Iterator[Include]:
    """Nothing is downloaded, and what depends on a variable isn't the project's."""
    if "://" not in name and "${" not in name:
        # A name with no suffix may be a conda channel.
        yield Include(name.removeprefix("file:").replace("\\", "/"), is_certain="." in name)

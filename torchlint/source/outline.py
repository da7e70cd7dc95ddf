"""The classes and functions of a file that needn't parse."""

from __future__ import annotations

import re
from collections.abc import Sequence

_DEFINITION = re.compile(r"\s*(?:async\s+def|def|class)\s+(\w+)")


def definitions_around(lines: Sequence[str]) -> list[tuple[str, ...]]:
    """For each line, the classes and functions around it, outermost first. It goes by indentation, with no parser."""
    found = []
    around: list[tuple[int, tuple[str, ...]]] = [(-1, ())]
    for line in lines:
        code = line.lstrip()
        # A closing bracket may end a signature, at the indentation of its `def`.
        if code and code[0] not in "#)]}":
            indent = len(line) - len(code)
            while around[-1][0] >= indent:
                around.pop()
            defined = _DEFINITION.match(line)
            around.append((indent, (*around[-1][1], defined[1]) if defined else around[-1][1]))
        found.append(around[-1][1])
    return found

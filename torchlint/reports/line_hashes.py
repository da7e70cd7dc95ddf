"""`primaryLocationLineHash`, the one fingerprint that GitHub's code scanning reads.

`upload-sarif` computes it again from the file, and warns of each one that differs, so this gives the same.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from functools import cached_property, reduce

from torchlint.source.document import NEWLINE

_UNITS = 100  # of UTF-16, from the start of the line on, without spaces and tabs
_BASE = 37
_END = "\uffff" + "\0" * _UNITS
_BLANKS = re.compile("[ \t]")


class LineHashes:
    def __init__(self, data: bytes) -> None:
        self._text = _BLANKS.sub("", NEWLINE.sub("\n", data.decode(errors="replace"))) + _END

    def of(self, row: int) -> str | None:
        if not 1 <= row <= len(self._windows):
            return None
        window, occurrence = self._windows[row - 1]
        value = reduce(lambda total, unit: (total * _BASE + unit) % 2**64, struct.unpack(f"<{_UNITS}H", window), 0)
        return f"{value:x}:{occurrence}"

    @cached_property
    def _windows(self) -> list[tuple[bytes, int]]:
        """What each line is known by, and how many lines up to it are known by the same."""
        seen: Counter[bytes] = Counter()
        windows = []
        for start in (0, *(found.end() for found in re.finditer("\n", self._text))):
            window = self._text[start : start + _UNITS].encode("utf-16-le")[: 2 * _UNITS]
            seen[window] += 1
            windows.append((window, seen[window]))
        return windows

"""Pins in the checked file itself: a script's metadata block (PEP 723), and a notebook's install commands."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from torchlint.config.pins.entries import Entry, Pin, in_group, list_at
from torchlint.config.pins.formats import load_toml
from torchlint.config.pins.requirements import logical_lines, read_install_command
from torchlint.config.pins.specs import read_requirements

_COMMENTED_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*)# ///[ \t]*$", re.MULTILINE)


def metadata_block(text: str) -> str:
    """Its TOML, or nothing."""
    found = _COMMENTED_BLOCK.search(text) if "# /// script" in text else None
    return re.sub(r"(?m)^# ?", "", found[1]) if found else ""


def read_metadata_block(block: str) -> Iterator[Entry]:
    """The script gets an environment of its own, so a name alone doesn't leave the version to the project."""
    return (replace(pin, is_bare=False) for pin in read_requirements(list_at(load_toml(block), "dependencies")))


def read_install_cells(text: str) -> Iterator[Entry]:
    """A command may stand under an `if`, or be followed by another, so each is one possibility."""
    for row, line in logical_lines(text) if " install " in text else ():
        yield from in_group((pin for pin in read_install_command(line) if _decides_the_version(pin)), str(row))


def _decides_the_version(pin: Pin) -> bool:
    """pip keeps an installed version that is new enough, and IPython fills in `{name}` and `$name`."""
    is_lower_bound = ">" in pin.written and "<" not in pin.written
    return not (pin.is_bare or is_lower_bound or "{" in pin.written or "$" in pin.written)

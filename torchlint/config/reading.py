"""Reads the files that configure torchlint."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli

from torchlint.config.errors import UsageError
from torchlint.source.decoding import decode_text


def read_table(file: Path) -> Mapping[str, Any] | None:
    """None for a `pyproject.toml` that has no table for torchlint."""
    data = _read(file)
    if file.name == "pyproject.toml" and "torchlint" not in decode_text(data):
        return None  # its faults are another tool's business
    try:
        table = tomli.loads(_decoded(file, data))
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"{file}: {error}") from error
    match table:
        case {"tool": {"torchlint": dict(own)}}:
            return own
        case {"tool": {"torchlint": _}}:
            raise UsageError(f"{file}: `tool.torchlint` must be a table")
    return None if file.name == "pyproject.toml" else table


def read_toml_text(file: Path) -> str:
    if not is_file(file):  # a pipe or a device might never end
        raise UsageError(f"{file}: {'a folder, and no file' if os.path.isdir(file) else 'no such file'}")  # noqa: PTH112
    return _decoded(file, _read(file))


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from error


def _decoded(file: Path, data: bytes) -> str:
    try:
        return decode_text(data, "strict")
    except UnicodeDecodeError as error:
        raise UsageError(f"{file}: not UTF-8, which TOML requires ({error.reason} at byte {error.start})") from error

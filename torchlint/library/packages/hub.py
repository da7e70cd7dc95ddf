"""What is known of the best-known checkpoints on the Hub, and of their architectures."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from torchlint.flow.values.base import Const, Value
from torchlint.library.core.specs import FOLDER

_HEAD = re.compile(r"(For[A-Z]\w+|LMHeadModel|Model)$")


class Checkpoint(NamedTuple):
    name: str
    architecture: str
    lacks_pad_token: bool
    pads_right: bool
    has_no_spare_embedding: bool


def known_checkpoint(name: Value) -> Checkpoint | None:
    return _checkpoint(name.value) if isinstance(name, Const) and isinstance(name.value, str) else None


@cache
def _checkpoint(name: str) -> Checkpoint | None:
    for pattern, architecture, *traits in _rows("checkpoints.txt"):
        if re.fullmatch(pattern, name):
            return Checkpoint(name, architecture, "no-pad" in traits, "right" in traits, "full" in traits)
    return None


def architecture_of_class(name: str) -> str | None:
    prefix = _HEAD.sub("", name)
    return prefix if prefix in _layers() else None


def may_have_layer(architecture: str, name: str) -> bool:
    """Whether one of its classes has a module whose name ends in this."""
    last = name.rpartition(".")[2]
    return last.isdigit() or not {last, f"*{last}"}.isdisjoint(_layers()[architecture])


def attention_layers(architecture: str) -> list[str]:
    return [name[1:] for name in _layers()[architecture] if name.startswith("*")]


@cache
def _layers() -> dict[str, list[str]]:
    return {architecture: names for architecture, *names in _rows("layers.txt")}


def _rows(file: str) -> Iterator[list[str]]:
    lines = (FOLDER / "huggingface" / file).read_text(encoding="utf-8").splitlines()
    return (line.split() for line in lines if not line.startswith("#"))

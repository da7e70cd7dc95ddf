"""Paths that are put together from constants, for checkpoints and files of settings."""

from __future__ import annotations

import posixpath
from collections.abc import Hashable, Sequence

from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Definite, Value
from torchlint.shapes.running.builtins import Model
from torchlint.shapes.values.checkpoints import path_of


class _Path(Definite):
    __slots__ = ("text",)

    def __init__(self, text: Value) -> None:
        self.text = text

    def identity(self) -> Hashable:
        return _Path, self.text.identity()

    def as_text(self) -> Value:
        return self.text

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        return _Path(_joined(m, [other, self] if reflected else [self, other])) if operator == "/" else UNKNOWN


def _joined(m: Machine, parts: Sequence[Value]) -> Value:
    texts = [text for each in parts if (text := path_of(m, each))]
    return Const(posixpath.join(*texts)) if texts and len(texts) == len(parts) else UNKNOWN


MODELS: dict[str, Model] = {
    "os.path.join": lambda m, call: _joined(m, call.values()),
    "pathlib.Path": lambda m, call: _Path(_joined(m, call.values())),
}

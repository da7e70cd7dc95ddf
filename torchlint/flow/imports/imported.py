"""What an import statement binds to a name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torchlint.flow.scopes import Deferred
from torchlint.flow.values.base import Value
from torchlint.source import tree
from torchlint.source.parsing import Source

if TYPE_CHECKING:
    from torchlint.flow.machine import Machine


class Imported(Deferred):
    __slots__ = ("level", "member", "name", "source")

    def __init__(self, source: Source, level: int, name: str, member: str | None = None) -> None:
        self.source = source
        self.level = level
        self.name = name
        self.member = member

    def load(self, m: Machine) -> Value:
        return m.importer.built.get(self) or m.importer.load(m, self)


def imported_by(source: Source, statement: tree.Import | tree.ImportFrom, alias: tree.Alias) -> Imported:
    if isinstance(statement, tree.ImportFrom):
        return Imported(source, statement.level, statement.module, alias.name)
    return Imported(source, 0, alias.name if alias.asname else alias.bound)

"""The files beside and above one that is checked, among which its importers most likely are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torchlint.source import scans
from torchlint.source.parsing import Source
from torchlint.source.workspace import Workspace

_LEVELS = 3


@dataclass(frozen=True)
class Neighbours:
    workspace: Workspace
    file: Path

    def containing(self, word: str) -> Iterator[Source]:
        files = (file for file in self.files() if self.workspace.scan(scans.for_words(word), file))
        return filter(None, map(self.workspace.source, files))

    def files(self) -> Iterator[Path]:
        folders = self.workspace.project_folders(self.file)[:_LEVELS]
        files = (folder / name for folder in folders for name in self.workspace.matching(folder, ["*.py"]))
        return (file for file in files if file != self.file)

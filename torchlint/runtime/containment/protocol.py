"""What torchlint and the process that supervises a trial tell each other, as JSON files."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal


@dataclass
class Request:
    command: list[str]
    scratch: str  # the one folder on disk that can be written
    shared_memory: str  # the same, for what the program keeps in /dev/shm
    replaced: dict[str, str] = field(default_factory=dict)  # a real path -> the scratch file that is seen there

    @property
    def effects_file(self) -> Path:
        return Path(self.scratch, "effects.json")


@dataclass(frozen=True)
class Change:
    path: str
    verb: Literal["created", "changed", "deleted"]
    location: str = ""  # where the trial's version is, while the scratch folder lasts
    is_folder: bool = False


@dataclass
class Effects:
    """What a trial did, or tried to do, to the world outside it."""

    changes: list[Change] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # such as "a write to /dev/sda"
    downloads: list[str] = field(default_factory=list)  # the SHA-256 of each body that was fetched
    unenforced: str = ""  # why the system couldn't contain the program, which then never started
    is_complete: bool = True  # False if the supervisor was killed, and the trial with it

    def refuse(self, what: str) -> None:
        if what not in self.refusals:
            self.refusals.append(what)

    def write(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def read(cls, file: Path) -> Effects:
        fields = json.loads(file.read_text(encoding="utf-8"))
        return cls(**fields | {"changes": [Change(**each) for each in fields["changes"]]})

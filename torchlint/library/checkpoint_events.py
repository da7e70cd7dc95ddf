"""What rules learn about checkpoints. A save and a load are matched by their path, once the analysis has ended."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from torchlint.flow.events import Analysis, Event, Note, Remark, Site, Trace
from torchlint.flow.logic import Guard

Keys = tuple[object, ...]


class Content(NamedTuple):
    """`prefix` is what wrappers have put before the keys of weights, where that is known."""

    kind: Literal["weights", "object", "other"]
    note: Note | None = None
    prefix: str | None = None


@dataclass(frozen=True)
class CheckpointSaved(Remark):
    path: str
    contents: dict[Keys, list[Content]]


@dataclass(frozen=True)
class CheckpointRead(Remark):
    path: str | None
    saved_elsewhere: Sequence[Event]
    weights_only: bool | Literal["?"] | None  # None if it isn't given
    keys: Keys = ()

    def saves(self, analysis: Analysis) -> list[CheckpointSaved]:
        events = (*analysis.events_with(CheckpointSaved, "path", self.path), *self.saved_elsewhere) if self.path else ()
        return [each for each in events if isinstance(each, CheckpointSaved) and each.path == self.path]

    @property
    def allows_more_classes(self) -> bool:
        return bool({"add_safe_globals", "safe_globals"} & self.scene.site.source.mentions())

    def refused_object(self, analysis: Analysis) -> Note | None:
        """What shows that the file holds more than tensors and plain values: every save of it, or else a use."""
        if saves := self.saves(analysis):
            objects = [
                [c.note for each in save.contents.values() for c in each if c.kind == "object"] for save in saves
            ]
            return objects[0][0] if all(objects) else None
        for use in analysis.events_of(UsedAsModel):
            if use.needs_a_model and getattr(use.source, "scene", None) is self.scene:
                return Note(use.scene.site, f"`{use.method}` shows that it holds a whole model")
        return None

    def contents(self, analysis: Analysis) -> list[Content]:
        """All that this part of the checkpoint may be."""
        return [each for save in self.saves(analysis) for each in save.contents.get(self.keys, [Content("other")])]


@dataclass(frozen=True)
class WeightsRestored(Event):
    """The weights come from a checkpoint, or straight from a `state_dict()`."""

    source: CheckpointRead | Content
    prefixes: Sequence[str | None]  # that the receiver may expect
    model: Site | None
    is_strict: bool


@dataclass(frozen=True)
class UsedAsModel(Event):
    """`source` is a checkpoint, or the place of a `state_dict()` or a `load_state_dict()`."""

    method: str
    source: CheckpointRead | Note
    needs_a_model: bool = False  # no tensor has this method either


@dataclass(frozen=True)
class PathGivenAsWeights(Event):
    written: Site | None


@dataclass(frozen=True)
class SnapshotOutdated(Event):
    trace: Trace
    guard: Guard

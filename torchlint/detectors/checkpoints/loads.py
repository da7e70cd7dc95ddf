"""How what is loaded is used. A load is matched with the saves of its path once the analysis has ended."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from torchlint.detectors.checkpoints.saves import CheckpointSaved, Content, saved_by_imports, weights_in
from torchlint.flow.events import Analysis, Event, Note, Remark, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Const
from torchlint.flow.values.symbols import Symbol
from torchlint.library.checkpoints.files import LOADED_FROM, Keys, Loaded, loaded_by
from torchlint.library.checkpoints.state_dicts import KeyReport, StateDict, key_prefixes
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.nn.modules import Module
from torchlint.library.training.scalers import Scaler
from torchlint.project.index import Project
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code

_ONLY_A_MODEL_HAS = ("eval", "train", "parameters", "state_dict", "load_state_dict", "named_parameters")
_A_DICT_LACKS = (*_ONLY_A_MODEL_HAS, "to", "cuda", "cpu", "half", "float", "__call__")
_ALLOW = "torch.serialization.add_safe_globals"
_OLD_DEFAULT = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


class CheckpointRead(Remark):
    path: str | None
    saved_elsewhere: Sequence[CheckpointSaved]
    weights_only: bool | Literal["?"] | None  # None if it isn't given
    keys: Keys = ()

    def saves(self, analysis: Analysis) -> list[CheckpointSaved]:
        events = (*analysis.events_with(CheckpointSaved, "path", self.path), *self.saved_elsewhere) if self.path else ()
        return [each for each in events if each.path == self.path]

    def allows_more_classes(self, analysis: Analysis, project: Project) -> bool:
        """Two of torch's three ways to do that hold for the whole process."""
        if Code.of(self.scene.site.source, analysis.resolver).refers_to(_ALLOW, "torch.serialization.safe_globals"):
            return True
        return any(
            Code.of(each).refers_to(_ALLOW) or (self.weights_only is None and _sets_variable(each, _OLD_DEFAULT))
            for each in project.running_with_lazily(f"add_safe_globals|{_OLD_DEFAULT}")
        )

    def refused_object(self, analysis: Analysis) -> Note | None:
        """What shows that the file holds more than tensors and plain values: every save of it, or else a use."""
        if saves := self.saves(analysis):
            objects = [
                [c.note for each in save.contents.values() for c in each if c.kind == "object"] for save in saves
            ]
            return objects[0][0] if all(objects) else None
        for use in analysis.events_of(UsedAsModel):
            if use.needs_a_model and getattr(use.source, "scene", None) == self.scene:
                return Note(use.scene.site, f"`{use.method}` shows that it holds a whole model")
        return None

    def contents(self, analysis: Analysis) -> list[Content]:
        """All that this part of the checkpoint may be."""
        return [each for save in self.saves(analysis) for each in save.contents.get(self.keys, [Content("other")])]


class WeightsRestored(Event):
    """The weights come from a checkpoint, or straight from a `state_dict()`."""

    source: CheckpointRead | Content
    prefixes: Sequence[str | None]  # that the receiver may expect
    model: Site | None
    is_strict: bool
    is_presumed: bool = False  # no path shows that the file is the one which this program saves


class UsedAsModel(Event):
    """`source` is a checkpoint, or the place of a `state_dict()` or a `load_state_dict()`."""

    method: str
    source: CheckpointRead | Note
    needs_a_model: bool = False  # no tensor has this method either


class PathGivenAsWeights(Event):
    written: Site | None


def _sets_variable(source: Source, name: str) -> bool:
    for use in Code.of(source).references("os.environ"):
        match source.statement(use):
            case tree.Assign([tree.Subscript(_, tree.Constant(key))], _, tree.Constant(value)) | tree.ExprStmt(
                tree.Call(
                    tree.Attribute(_, "setdefault"),
                    [tree.Argument(tree.Constant(key)), tree.Argument(tree.Constant(value))],
                )
            ) if key == name and value in ("1", "y", "yes", "true"):
                return True
    return False


def _read(m: Machine, loaded: Loaded) -> CheckpointRead:
    elsewhere = saved_by_imports(m) if loaded.path else ()
    return CheckpointRead(loaded.scene, loaded.path, elsewhere, loaded.weights_only, loaded.keys)


def _loaded(m: Machine, event: Called) -> None:
    m.emit(_read(m, loaded_by(m, event.call)))


def _used_as_a_model(m: Machine, event: Called) -> None:
    name, receiver, site = event.name, event.receiver, event.call.site
    if isinstance(receiver, StateDict):
        m.emit(UsedAsModel(m.scene(site), name, Note(receiver.site, "this is a dict of weights")))
    elif isinstance(receiver, KeyReport):
        note = Note(receiver.site, "this returns a report of missing keys, and not the model")
        m.emit(UsedAsModel(m.scene(site), name, note))
    elif isinstance(receiver, Symbol) and (loaded := LOADED_FROM.of(receiver)):
        was_examined = any(question in ("is instance", "has attribute") for question, _ in receiver.answers)
        if not was_examined:
            m.emit(UsedAsModel(m.scene(site), name, _read(m, loaded), name in _ONLY_A_MODEL_HAS))


def _restored(m: Machine, event: Called) -> None:
    receiver, call = event.receiver, event.call
    if not isinstance(receiver, Module | Symbol) or isinstance(receiver, Scaler | KeyReport):
        return
    is_strict = m.constant(call.argument(1, "strict")) is not False
    made = receiver.site if isinstance(receiver, Module) else None
    for guard, given in m.alternatives(call.argument(0, "state_dict")):
        loaded = LOADED_FROM.of(given)
        source = weights_in(given) if isinstance(given, StateDict) else loaded and _read(m, loaded)
        with m.assuming(guard):
            if source:
                m.emit(WeightsRestored(m.scene(call.site), source, key_prefixes(m, receiver), made, is_strict))
            if isinstance(given, Const) and isinstance(given.value, str) and given.value:
                m.emit(PathGivenAsWeights(m.scene(call.site), call.site_of(0, "state_dict")))


def register(registry: Registry) -> None:
    registry.on(Called, _loaded, "torch.load")
    registry.on(Called, _used_as_a_model, *_A_DICT_LACKS)
    registry.on(Called, _restored, "load_state_dict")

"""The sizes of a model's weights, as they are saved and loaded."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.schema import Spec
from torchlint.shapes.faults import ShapeFault
from torchlint.shapes.fitting import Misfit
from torchlint.shapes.knowledge import knowledge, new_fit
from torchlint.shapes.shape import Shape
from torchlint.shapes.sizes import differ
from torchlint.shapes.values.applying import record
from torchlint.shapes.values.containers import Wrapper
from torchlint.shapes.values.modules import Layer, Module

_MAX_DEPTH = 12


class _Weight(NamedTuple):
    shape: Shape
    made_at: Site


class Weights(Symbol):
    """A state dict. Any use that may change it leaves nothing known."""

    __slots__ = ("entries", "is_foreign", "model_at", "taken_at")

    def __init__(self, entries: dict[str, _Weight], model_at: Site, taken_at: Site) -> None:
        super().__init__()
        self.entries, self.model_at, self.taken_at = entries, model_at, taken_at
        self.is_foreign = False  # another program saves it, and may be run with other options

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        self.entries = {}

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        self.entries = self.entries if name in ("keys", "items", "values") else {}
        return UNKNOWN

    def forget(self, m: Machine) -> None:
        self.entries = {}


def _weights(m: Machine, module: Module, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, _Weight]]:
    if module.is_altered or depth > _MAX_DEPTH or (isinstance(module, Wrapper) and not module.splits_the_batch):
        return
    if module.cls and any(module.cls.find(m, each) for each in ("state_dict", "_load_from_state_dict")):
        return
    if isinstance(module, Layer) and module.weight and module.built_by:
        yield f"{prefix}weight", _Weight(new_fit(m).shape(module.weight), module.built_by.site)
    for name, value in module.named_children(m):
        if isinstance(child := m.narrow(value), Module) and name != "?":
            yield from _weights(m, child, f"{prefix}{name}.", depth + 1)


def state_dict(m: Machine, module: Module, name: str, call: Call) -> Value:
    return UNKNOWN if call.values() else Weights(dict(_weights(m, module)), module.site, call.site)


def load_state_dict(m: Machine, module: Module, name: str, call: Call) -> Value:
    saved = m.narrow(call.argument(0, "state_dict"))
    if not isinstance(saved, Weights) or knowledge(m).quiet:
        return UNKNOWN
    for key, own in _weights(m, module):
        stored = saved.entries.get(key)
        if stored and stored.shape.rank == own.shape.rank and any(map(differ, stored.shape.sizes, own.shape.sizes)):
            message = f"the checkpoint has `{key}` as {stored.shape}, and this model as {own.shape}"
            advice = "build the model with the arguments that it was trained with"
            trace = (
                Note(saved.model_at, "the saved model is made here"),
                Note(saved.taken_at, f"`{key}` is saved as {stored.shape}"),
                Note(module.site, "this model is made here"),
                Note(own.made_at, f"its `{key}` is {own.shape}"),
            )
            misfit = Misfit("checkpoint", message, advice, is_certain=not saved.is_foreign)
            record(m, ShapeFault(m.scene(call.site), misfit, "", tuple(dict.fromkeys(trace)), None, None, ()))
            break
    return UNKNOWN


def path_of(m: Machine, value: Value) -> str | None:
    path = m.constant(m.replace(value, lambda each: each if isinstance(each, Const) else each.as_text()))
    return str(PurePosixPath(path)) if isinstance(path, str) and path.isprintable() else None


def _stored(m: Machine, value: Value, is_foreign: bool = False) -> Value:
    """A copy, with nothing in it but weights."""
    value = m.narrow(value)
    if isinstance(value, Weights):
        weights = Weights(value.entries, value.model_at, value.taken_at)
        weights.is_foreign = is_foreign
        return weights
    if isinstance(value, Dict):
        entries = {
            key: each for key, each in value.entries.items() if isinstance(key, str) and isinstance(each, Weights)
        }
        return Dict(m, {key: _stored(m, each, is_foreign) for key, each in entries.items()}, is_open=True)
    return UNKNOWN


def save(m: Machine, spec: Spec, call: Call) -> Value:
    if path := path_of(m, call.argument(1, "f")):
        files, is_sure = knowledge(m).files, m.path == m.frame.scope.module.born
        files[path] = [*([] if is_sure else files.get(path, [])), _stored(m, call.argument(0, "obj"))]
    return UNKNOWN


def replace_file(m: Machine, spec: Spec, call: Call) -> Value:
    forget_file(m, call.argument(1, "dst"))
    return UNKNOWN


def forget_file(m: Machine, name: Value) -> None:
    if path := path_of(m, name):
        knowledge(m).files[path] = [UNKNOWN]


def load(m: Machine, spec: Spec, call: Call) -> Value:
    """What was saved to that path, if only one model was."""
    state, path = knowledge(m), path_of(m, call.argument(0, "f"))
    if path is None:
        return UNKNOWN
    saved = state.files.get(path) or state.saved_elsewhere(path)
    if len({_summary(each) for each in saved}) != 1:
        return UNKNOWN
    return _stored(m, saved[-1], is_foreign=path not in state.files)


def _summary(value: Value) -> object:
    if isinstance(value, Dict):
        return tuple((key, _summary(each)) for key, each in value.entries.items())
    return tuple((key, str(each.shape)) for key, each in value.entries.items()) if isinstance(value, Weights) else None

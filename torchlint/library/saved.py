"""What is saved under a path, what is loaded from it, and how the loaded value is used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.dicts import Dict
from torchlint.flow.entries import explore
from torchlint.flow.events import Analysis, Event, Note, Remark, Site, Trace
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.symbols import Symbol
from torchlint.flow.values import ABSENT, NONE, UNKNOWN, Const, Value, options
from torchlint.library.host_data import Array
from torchlint.library.modules import Module, module_method
from torchlint.library.optimizers import Optimizer
from torchlint.library.step_order import stepped
from torchlint.library.tensors import Tensor, holding
from torchlint.library.timeline import Act, Action, Timeline, record, reviews
from torchlint.library.training_calls import Scheduler
from torchlint.library.world import models, world

Keys = tuple[object, ...]
_ONLY_A_MODEL_HAS = ("eval", "train", "parameters", "state_dict", "load_state_dict", "named_parameters")
_A_DICT_LACKS = (*_ONLY_A_MODEL_HAS, "to", "cuda", "cpu", "half", "float", "__call__")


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
        events = (*analysis.events_of(CheckpointSaved), *self.saved_elsewhere) if self.path else ()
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


class Snapshot(Symbol):
    """What `state_dict()` gives: the live tensors, and no copies."""

    __slots__ = ("content", "site")

    def __init__(self, site: Site, prefix: str | None) -> None:
        super().__init__()
        self.site = site
        self.content = Content("weights", Note(site, "this is a dict of weights"), prefix)
        self.excluded = (None,)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in _A_DICT_LACKS and self.content.note:
            m.emit(UsedAsModel(m.scene(call.site), name, self.content.note))
        return self if name == "copy" else super().call_method(m, name, call)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        self.forget(m)
        super().set_item(m, key, value)

    def forget(self, m: Machine) -> None:
        self.content = self.content._replace(prefix=None)
        self.hints["is edited"] = True


class KeyReport(Symbol):
    """What a module's `load_state_dict` returns."""

    __slots__ = ("note",)

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.note = Note(site, "this returns a report of missing keys, and not the model")

    def call(self, m: Machine, call: Call) -> Value:
        return self.call_method(m, "__call__", call)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        if name in _A_DICT_LACKS:
            m.emit(UsedAsModel(m.scene(call.site), name, self.note))
        return UNKNOWN


def key_prefixes(m: Machine, module: Value, depth: int = 3) -> list[str | None]:
    found: list[str | None] = []
    for _, each in m.alternatives(module):
        if not isinstance(each, Module) or each.key_prefix is None or each.stands_for or not depth:
            found.append(None)
        elif each.wrapped is None:
            has_own = "module" in each.cells or (each.cls is not None and each.cls.has_unknown_base)
            found.append(None if has_own or "Parallel" in str(each.cls and each.cls.external_bases) else "")
        else:
            found += [
                None if inner is None else each.key_prefix + inner for inner in key_prefixes(m, each.wrapped, depth - 1)
            ]
    return found


@module_method("state_dict")
def _state_dict(m: Machine, module: Module, name: str, call: Call) -> Value:
    prefixes = set(key_prefixes(m, module))
    return UNKNOWN if call.values() else snapshot(m, module, prefixes.pop() if len(prefixes) == 1 else None, call)


def snapshot(m: Machine, owner: Value, prefix: str | None, call: Call) -> Value:
    weights = Snapshot(call.site, prefix)
    if isinstance(owner, Module) or (isinstance(owner, Symbol) and "is module" in owner.hints):
        record(m, Act.SNAPSHOT, call.site, weights, target=owner)
    return weights


def _path(m: Machine, value: Value) -> Const | None:
    """The constant, or the default, that names a file."""
    given = [each.hints.get("text", each) if isinstance(each, Symbol) else each for _, each in m.alternatives(value)]
    texts = [text for each in given if isinstance(each, Value) for text in options(each) if isinstance(text, Const)]
    return texts[0] if len(texts) == 1 and isinstance(texts[0].value, str) else None


@models("os.path.join")
def _join(m: Machine, call: Call) -> Value:
    path, parts = Symbol(), [_path(m, each) for each in call.positional]
    path.excluded, path.hints["made by"] = (None,), "os.path.join"
    if all(parts) and not call.unseen_positional:
        path.hints["text"] = Const("/".join(str(each.value) for each in parts if each), call.site)
    return path


def _describe(m: Machine, value: Value, keys: Keys, site: Site) -> Iterator[tuple[Keys, Content]]:
    for guard, each in m.alternatives(value):
        if isinstance(each, Snapshot):
            record(m, Act.KEEP, site, each, guard=guard)
            yield keys, each.content
        elif isinstance(each, Module | Array) and (
            isinstance(each, Module) or each.shape.least_rank or each.dtype is not UNKNOWN
        ):
            yield (
                keys,
                Content(
                    "object",
                    Note(site, f"this saves {'a whole model' if isinstance(each, Module) else 'a NumPy array'}"),
                ),
            )
        elif isinstance(each, Symbol) and "is namespace" in each.hints:
            yield keys, Content("object", Note(site, "this saves an `argparse.Namespace`"))
        else:
            yield keys, Content("other")
        for key, entry in each.entries.items() if isinstance(each, Dict) and len(keys) < 2 else ():
            with m.assuming(guard):
                yield from list(_describe(m, entry, (*keys, key), site))


@models("torch.save")
def _save(m: Machine, call: Call) -> Value:
    contents: dict[Keys, list[Content]] = {}
    for keys, content in _describe(m, call.argument(0, "obj"), (), call.site):
        contents.setdefault(keys, []).append(content)
    if path := _path(m, call.argument(1, "f")):
        m.emit(CheckpointSaved(m.scene(call.site), _normal(path), contents))
    return NONE


def _normal(path: Const) -> str:
    return str(path.value).removeprefix("./")


def _saved_elsewhere(m: Machine, path: Const) -> list[Event]:
    """What the imported files that name this path save when they are run themselves."""
    known, found = world(m).saved_elsewhere, []
    name = str(path.value).rpartition("/")[2]
    for source in [scope.source for scope in m.importer.scopes] if known is not None else ():
        assert known is not None
        if "save" in source.mentions() and any(word.endswith(name) for word in source.mentions()):
            if source not in known:
                other = type(world(m))()
                other.saved_elsewhere = None
                events = explore(source, other, m.importer.resolver).events  # type: ignore[arg-type]
                known[source] = [each for each in events if isinstance(each, CheckpointSaved)]
            found += known[source]
    return found


def loaded(m: Machine, call: Call, placement: Value) -> Value:
    path, flag = _path(m, call.argument(0, "f")), m.narrow(call.argument(None, "weights_only"))
    value = m.constant(flag)
    weights_only: bool | Literal["?"] | None = value if isinstance(value, bool) else "?"
    if flag is ABSENT and "pickle_module" not in call.keywords:
        weights_only = None
    read = CheckpointRead(
        m.scene(call.site), _normal(path) if path else None, _saved_elsewhere(m, path) if path else (), weights_only
    )
    m.emit(read)
    checkpoint = holding(Tensor(m, placement))
    checkpoint.hints["loaded"] = read
    return checkpoint


def entry_read(checkpoint: Symbol, key: Value, entry: Symbol) -> None:
    if isinstance(read := checkpoint.hints.get("loaded"), CheckpointRead) and isinstance(key, Const):
        entry.hints.setdefault("loaded", replace(read, keys=(*read.keys, key.value)))


def method_called(m: Machine, symbol: Symbol, name: str, call: Call) -> None:
    read = symbol.hints.get("loaded")
    was_examined = any(question in ("is instance", "has attribute") for question, _ in symbol.answers)
    if isinstance(read, CheckpointRead) and name in _A_DICT_LACKS and not was_examined:
        m.emit(UsedAsModel(m.scene(call.site), name, read, name in _ONLY_A_MODEL_HAS))


def restored(m: Machine, receiver: Value, call: Call) -> None:
    is_strict = m.constant(call.argument(1, "strict")) is not False
    made = receiver.site if isinstance(receiver, Module) else None
    for guard, given in m.alternatives(call.argument(0, "state_dict")):
        source = given.content if isinstance(given, Snapshot) else getattr(given, "hints", {}).get("loaded")
        with m.assuming(guard):
            if isinstance(given, Snapshot):
                record(m, Act.KEEP, call.site, given)
            if isinstance(source, CheckpointRead | Content):
                m.emit(WeightsRestored(m.scene(call.site), source, key_prefixes(m, receiver), made, is_strict))
            if isinstance(given, Const) and isinstance(given.value, str) and given.value:
                m.emit(PathGivenAsWeights(m.scene(call.site), call.site_of(0, "state_dict")))


def _may_train(m: Machine, step: Action, model: Value) -> bool:
    optimizer = stepped(step)
    if not isinstance(optimizer, Optimizer) or not isinstance(model, Module):
        return not isinstance(optimizer, Scheduler)
    return any(member.value in optimizer.holders for member in model.members(m))


@reviews
def _outdated(timeline: Timeline) -> Iterator[Event]:
    """A snapshot that is taken in a loop, and used after it, was meant to stay as it was."""
    for taken in timeline.of(Act.SNAPSHOT):
        weights = taken.subject
        assert isinstance(weights, Snapshot)
        for kept in (
            timeline.between(taken, None, Act.KEEP) if taken.passes and "is edited" not in weights.hints else ()
        ):
            is_after = kept.subject is weights and all(each.loop is not taken.passes[0].loop for each in kept.passes)
            steps = timeline.between(taken, kept, Act.STEP, Act.SCALER_STEP) if is_after else ()
            step = next((each for each in steps if _may_train(timeline.m, each, taken.target)), None)
            if step and timeline.between(taken, kept, Act.BACKWARD):
                trace = (step.note("this changes those very tensors"), kept.note("so this gets the last weights"))
                yield SnapshotOutdated(taken.scene, trace, timeline.logic.both(kept.path, kept.guard))
                break

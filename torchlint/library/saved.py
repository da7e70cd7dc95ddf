"""What is saved under a path, what is loaded from it, and how the loaded value is used."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from torchlint.flow.arguments import Call
from torchlint.flow.entry_points.exploring import explore
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, UNKNOWN, Const, Value, options
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.facts import AS_TEXT, MADE_BY, Fact
from torchlint.flow.values.symbols import Symbol
from torchlint.library.checkpoint_events import (
    CheckpointRead,
    CheckpointSaved,
    Content,
    Keys,
    PathGivenAsWeights,
    UsedAsModel,
    WeightsRestored,
)
from torchlint.library.host_data import Array
from torchlint.library.modules import Module
from torchlint.library.roles import IS_NAMESPACE
from torchlint.library.state_dicts import A_DICT_LACKS, ONLY_A_MODEL_HAS, Snapshot, key_prefixes
from torchlint.library.tensors import Tensor, holding
from torchlint.library.timeline import Act, record
from torchlint.library.world import models, world

LOADED_FROM = Fact[CheckpointRead](is_lost_on_change=True)


def _path(m: Machine, value: Value) -> Const | None:
    """The constant, or the default, that names a file."""
    given = [AS_TEXT.of(each) or each for _, each in m.alternatives(value)]
    texts = [text for each in given for text in options(each) if isinstance(text, Const)]
    return texts[0] if len(texts) == 1 and isinstance(texts[0].value, str) else None


@models("os.path.join")
def _join(m: Machine, call: Call) -> Value:
    return joined(m, [*call.positional, *call.unseen_positional], call.site)


def joined(m: Machine, given: list[Value], site: Site) -> Value:
    path, parts = Symbol(), [_path(m, each) for each in given]
    path.excluded = (None,)
    MADE_BY.learn(path, "os.path.join")
    if all(parts):
        AS_TEXT.learn(path, Const("/".join(str(each.value) for each in parts if each), site))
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
        elif IS_NAMESPACE.holds(each):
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
    LOADED_FROM.learn(checkpoint, read)
    return checkpoint


def entry_read(checkpoint: Symbol, key: Value, entry: Symbol) -> None:
    if isinstance(read := LOADED_FROM.of(checkpoint), CheckpointRead) and isinstance(key, Const):
        LOADED_FROM.learn(entry, LOADED_FROM.of(entry) or replace(read, keys=(*read.keys, key.value)))


def method_called(m: Machine, symbol: Symbol, name: str, call: Call) -> None:
    read = LOADED_FROM.of(symbol)
    was_examined = any(question in ("is instance", "has attribute") for question, _ in symbol.answers)
    if isinstance(read, CheckpointRead) and name in A_DICT_LACKS and not was_examined:
        m.emit(UsedAsModel(m.scene(call.site), name, read, name in ONLY_A_MODEL_HAS))


def restored(m: Machine, receiver: Value, call: Call) -> None:
    is_strict = m.constant(call.argument(1, "strict")) is not False
    made = receiver.site if isinstance(receiver, Module) else None
    for guard, given in m.alternatives(call.argument(0, "state_dict")):
        source = given.content if isinstance(given, Snapshot) else LOADED_FROM.of(given)
        with m.assuming(guard):
            if isinstance(given, Snapshot):
                record(m, Act.KEEP, call.site, given)
            if isinstance(source, CheckpointRead | Content):
                m.emit(WeightsRestored(m.scene(call.site), source, key_prefixes(m, receiver), made, is_strict))
            if isinstance(given, Const) and isinstance(given.value, str) and given.value:
                m.emit(PathGivenAsWeights(m.scene(call.site), call.site_of(0, "state_dict")))

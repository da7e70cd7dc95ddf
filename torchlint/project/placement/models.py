"""The models that an expression may be: where each was made, and what has moved or wrapped it on the way."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.library.core.specs import spec_of
from torchlint.library.facts.dtypes import DTYPES
from torchlint.library.nn.modules import gives_itself
from torchlint.library.tensor.conversions import MOVES
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Origin, Slicer
from torchlint.project.slicing.flows import Field, Flow, argument
from torchlint.source import tree

_PLACE_WEIGHTS = frozenset([*MOVES, "to_empty", "_apply", "type_as"])


class Model(NamedTuple):
    made: Flow
    cls: Site | None  # the project's
    library: str | None = None  # or else what has built it


@dataclass
class Models:
    """All that an expression may be."""

    known: list[Model] = field(default_factory=list)
    moves: list[Flow] = field(default_factory=list)  # the last on each way here
    earlier_moves: list[Flow] = field(default_factory=list)
    wrappers: list[Flow] = field(default_factory=list)  # those that bring inputs to the model's device
    others: list[Origin] = field(default_factory=list)
    unmoved: list[Flow] = field(default_factory=list)  # of both kinds, those with no move on some way here

    @property
    def classes(self) -> list[Site]:
        return list(dict.fromkeys(each.cls for each in self.known if each.cls))


def models_at(slicer: Slicer, start: Flow) -> Models:
    found, seen = Models(), {start}
    for flow, is_direct in (pending := [(start, True)]):
        for origin in slicer.origins(flow):
            inner, is_a_step = _unwrapped(origin), False
            if inner and origin.library:
                found.wrappers.append(origin.flow)
            elif inner and is_a_move(slicer, origin.flow):
                (found.moves if is_direct else found.earlier_moves).append(origin.flow)
            elif inner:
                is_a_step = True
            elif models := _made(slicer, origin):
                found.known += models
            elif not isinstance(origin.flow.node, tree.Constant):
                found.others.append(origin)
            found.unmoved += (
                [origin.flow] if is_direct and not inner and not isinstance(origin.flow.node, tree.Constant) else []
            )
            if inner and inner not in seen:
                seen.add(inner)
                pending.append((inner, is_direct and is_a_step))
    return found


def _unwrapped(origin: Origin) -> Flow | None:
    flow, library = origin
    match flow.node:
        case tree.Call() if library and spec_of(library).scatters_inputs:
            inner = argument(flow.node, 0, "module")
            return flow.at(inner) if inner else None
        case tree.Call(tree.Attribute(receiver, name)) if not library and gives_itself(name):
            return flow.at(receiver)
    return None


def is_a_move(slicer: Slicer, call: Flow) -> bool:
    match call.node:
        case tree.Call(tree.Attribute(_, "to"), arguments):
            target = argument(call.node, 0, "device")
            return not _names_a_dtype(slicer, call.at(target, ())) if target else any(each.star for each in arguments)
        case tree.Call(tree.Attribute(_, "type"), [given]):
            return not _names_a_dtype(slicer, call.at(given.value, ()))
        case tree.Call(tree.Attribute(_, name)):
            return name in _PLACE_WEIGHTS
    return False


def _names_a_dtype(slicer: Slicer, target: Flow) -> bool:
    name = getattr(target.node, "name", None)
    if name in ("dtype", "device"):
        return bool(name == "dtype")
    return any(map(is_a_dtype, slicer.origins(target)))


def is_a_dtype(origin: Origin) -> bool:
    return Field("dtype") in origin.flow.part or (origin.library or "").removeprefix("torch.") in DTYPES.values()


def _made(slicer: Slicer, origin: Origin) -> list[Model]:
    flow, library = origin
    if not isinstance(flow.node, tree.Call) or flow.part:
        return []
    if library:
        return [Model(flow, None, library)] if _builds_a_model(library) else []
    found = []
    for callee, _ in slicer.callees(flow):
        is_loaded = callee.part == (Field("from_pretrained"),)
        cls = members.class_called(callee.at(callee.node, ()) if is_loaded else callee)
        ancestry = members.ancestry(slicer, cls) if cls else None
        if ancestry and ancestry.is_a_module and (not is_loaded or any(map(is_pretrained_base, ancestry.libraries))):
            found.append(Model(flow, cls))
    return found


def is_pretrained_base(base: str) -> bool:
    return spec_of(base).instance == "pretrained model"


def runs_a_pretrained_model(method: str) -> bool:
    return method == "generate" or spec_of(f"transformers.CLIPModel.{method}").runs_the_model


def _builds_a_model(name: str) -> bool:
    spec = spec_of(name)
    has_weights = spec.layer in ("weighted", "pair") or spec.name == "torch.nn.Sequential"
    is_prebuilt = spec.returns == "module" or spec.makes == "model"
    return has_weights or is_prebuilt or spec.model in ("pretrained model", "model from config")

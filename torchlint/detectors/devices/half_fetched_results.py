"""A function brings one part of a result to the CPU for NumPy, and reads another part where it is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchlint.detectors.devices.host_reads import ReadOnHost
from torchlint.flow.events import Note, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import world
from torchlint.library.events import Called
from torchlint.library.facts.devices import Place, Placement
from torchlint.library.facts.roles import IS_DEVICE
from torchlint.library.tensor.conversions import CASTS
from torchlint.library.tensor.tensors import tensor_method
from torchlint.library.tensor.unseen_results import placement_of_data
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, visible_bindings
from torchlint.source.uses import attributes_named

_PLACE_IT = ("cpu", "to", "cuda", "type", "type_as", "numpy", "tolist", "item")


def _to_numpy(m: Machine, event: Called) -> None:
    call = event.call
    places = m.alternatives(placement_of_data(m, event.receiver or UNKNOWN))
    is_open = not any(isinstance(each, Placement) and each.place.kind == "cpu" for _, each in places)
    if is_open and not m.frame.caller and not call.values() and (fetch := _fetched_beside(call.site)):
        device = Symbol()
        IS_DEVICE.learn(device)
        note = Note(fetch, "this comes from the same result, and is brought to the CPU first")
        away = [(world(m).has(m, "cuda"), Placement(Place("symbolic", None, device), (note,)))]
        scene = replace(m.scene(call.site), path=m.conditions[0], conditions=m.conditions[:1])
        m.emit(ReadOnHost(scene, ".numpy", call.site.receiver, away, False, (), (), None))


def _fetched_beside(read: Site) -> Site | None:
    """The `.cpu().numpy()` of something that comes from the same call or object as this `.numpy()` reads."""
    source, scope = read.source, read.source.scope(read.node)
    own = _origins(source, read.receiver.node) if read.receiver else None
    for fetch in _fetches(source).get(scope, ()) if own else ():
        assert isinstance(fetch.func, tree.Attribute) and own
        if own & (_origins(source, fetch.func.value) or frozenset()) and not _are_alternatives(read, fetch):
            return read.at(fetch)
    return None


def _are_alternatives(read: Site, fetch: tree.Node) -> bool:
    """Whether one `if` picks between them: it then knows when there is nothing to fetch."""
    around = read.source.ancestors(fetch)
    shared = next(each for each in read.source.ancestors(read.node) if each in around)
    if not isinstance(shared, tree.If | tree.IfExp):
        return False
    first = shared.body[-1] if isinstance(shared, tree.If) else shared.body
    return (read.node.end <= first.end) != (fetch.end <= first.end)


@per_source
def _fetches(source: Source) -> dict[tree.Node, list[tree.Call]]:
    found: dict[tree.Node, list[tree.Call]] = {}
    for read in attributes_named(source, "numpy"):
        for node in _chain(read.value):
            if isinstance(node, tree.Call) and getattr(node.func, "name", None) == "cpu":
                found.setdefault(source.scope(node), []).append(node)
    return found


def _chain(node: tree.Node) -> Iterator[tree.Node]:
    """From `a.b[0].c()` down to `a`."""
    while True:
        yield node
        match node:
            case (
                tree.Attribute(inner)
                | tree.Subscript(inner)
                | tree.Call(tree.Attribute() as inner)
                | tree.Unary(_, inner)
            ):
                node = inner
            case _:
                return


@per_source
def _origins(source: Source, expression: tree.Node) -> frozenset[tree.Node] | None:
    """The assignments of calls' results from which it is computed. None if the code may put it somewhere on the way."""
    found: set[tree.Node] = set()
    for node in (pending := [expression]):
        if Code(source, node).calls(*_PLACE_IT):
            return None
        for name in (each for each in _operands(source, node) if isinstance(each, tree.Name)):
            for binding in visible_bindings(source, name):
                match binding:
                    case tree.Assign(_, _, tree.Expr() as value) if binding.end <= name.start and binding not in found:
                        found.add(binding)
                        pending.append(value)
    return frozenset(each for each in found if isinstance(getattr(each, "value", None), tree.Call))


def _operands(source: Source, node: tree.Node) -> Iterator[tree.Node]:
    """Those whose device it shares. The result of another call needn't be with its arguments."""
    match node:
        case tree.Call(func, [first, *_]) if Code(source, func).refers_to("torch"):
            yield from _operands(source, first.value)
        case tree.Binary(left, _, right):
            yield from (each for side in (left, right) for each in _operands(source, side))
        case tree.Call(tree.Attribute(inner, name)) if _is_a_tensor_method(name):
            yield from _operands(source, inner)
        case tree.Attribute(inner) | tree.Subscript(inner) | tree.Unary(_, inner):
            yield from _operands(source, inner)
        case tree.Name():
            yield node


def _is_a_tensor_method(name: str) -> bool:
    return name in _PLACE_IT or name in CASTS or tensor_method(name).model is not None


def register(registry: Registry) -> None:
    registry.on(Called, _to_numpy, "numpy")

"""Whether code that is about to run may do its own share of the work in each process."""

from __future__ import annotations

from torchlint.detectors.conditions import assigned_expression
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Obj, Value, options
from torchlint.library.distributed.ranks import known_ranks
from torchlint.library.tensor.conversions import MOVES
from torchlint.source import tree

_GET_RANK = "torch.distributed.get_rank"
_MAX_DEPTH = 3


def computes_with_a_rank(m: Machine, code: Site, depth: int = _MAX_DEPTH) -> bool:
    """To name a GPU, to print the rank, or to single out one process doesn't count."""
    source, node = code
    match node:
        case tree.FString() | tree.Compare([_, tree.Constant()]) | tree.Argument(keyword="device"):
            return False
        case tree.Call(tree.Attribute(receiver, method)) if method in MOVES:
            return computes_with_a_rank(m, code.at(receiver), depth)
        case tree.Call() if _asks_for_the_rank(m, code):
            return True
        case tree.Name() | tree.Attribute() if any(each in known_ranks(m) for each in options(_held(m, node))):
            return True
        case tree.Name() if isinstance((assigned := assigned_expression(code)).node, tree.Binary | tree.Call):
            is_a_number = isinstance(assigned.node, tree.Binary) or assigned.code.refers_to("builtins.slice")
            return is_a_number and depth > 0 and computes_with_a_rank(m, assigned, depth - 1)
        case tree.If(tree.Call(_, [])):  # as `if is_main_process():`
            return any(computes_with_a_rank(m, code.at(each), depth) for each in (*node.body, *node.orelse))
    return any(computes_with_a_rank(m, Site(source, each), depth) for each in node.children())


def _asks_for_the_rank(m: Machine, call: Site) -> bool:
    """Itself or through a function of the project, for a result that is used."""
    assert isinstance(call.node, tree.Call)
    callees = m.code(call.source, call.node.func).with_its_callees()
    return not isinstance(call.parent.node, tree.ExprStmt) and any(each.refers_to(_GET_RANK) for each in callees)


def _held(m: Machine, node: tree.Node) -> Value:
    """What a variable or its attribute holds now, without running anything."""
    match node:
        case tree.Name(name) if scope := m.frame.scope.owner_of(name):
            return scope.cells[name]
        case tree.Attribute(owner, name) if isinstance(held := _held(m, owner), Obj):
            return held.cells.get(name, UNKNOWN)
    return UNKNOWN

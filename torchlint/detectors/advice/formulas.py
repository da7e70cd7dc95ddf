"""Formulas that are written out, though torch has a function that computes them with less error."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.tensor.tensors import Tensor
from torchlint.source import tree


class FormulaWrittenOut(Event):
    """The scene is the whole formula, which is `function(operand, *options)`."""

    function: str
    operand: tree.Expr
    callee: tree.Expr | None  # the `torch.log` or `torch.exp`, unless that is a method
    options: Sequence[tree.Argument] = ()


def _applied(m: Machine, node: tree.Node, name: str) -> tuple[tree.Expr, list[tree.Argument]] | None:
    """The operand and the other arguments, if this is torch's function of that name or a method of it."""
    match node, m.external_calls.get(node):
        case tree.Call(_, [tree.Argument(operand, None, ""), *rest]), str(called) if called == f"torch.{name}":
            return operand, rest
        case tree.Call(tree.Attribute(operand, method), rest), None if method == name:
            return operand, rest
    return None


def _is_one(node: tree.Node) -> bool:
    return isinstance(node, tree.Constant) and type(node.value) in (int, float) and node.value == 1


def _notice(m: Machine, name: str, call: Call) -> None:
    site, node = call.site, call.site.node
    applied = _applied(m, node, name) if call.is_written else None
    if applied is None or applied[1] or not isinstance(node, tree.Call):
        return
    operand, callee = applied[0], node.func if node in m.external_calls else None
    match name, site.parent.node, operand:
        case "exp", tree.Binary(left, "-", right), _ if left is node and _is_one(right):
            m.emit(FormulaWrittenOut(m.scene(site.parent), "expm1", operand, callee))
        case "log", _, tree.Binary(left, "+", right) if _is_one(left) or _is_one(right):
            m.emit(FormulaWrittenOut(m.scene(site), "log1p", right if _is_one(left) else left, callee))
        case "log", _, _ if (summed := _applied(m, operand, "sum")) and (raised := _applied(m, summed[0], "exp")):
            is_shifted = isinstance(raised[0], tree.Binary) and raised[0].operator == "-"  # by its maximum, as a rule
            if not is_shifted and not raised[1]:
                m.emit(FormulaWrittenOut(m.scene(site), "logsumexp", raised[0], callee, summed[1]))


def _called(m: Machine, event: Called) -> None:
    is_a_method = isinstance(event.receiver, Tensor) and event.call.site.node not in m.external_calls
    if event.receiver is None or is_a_method:
        _notice(m, event.name.removeprefix("torch."), event.call)


def register(registry: Registry) -> None:
    registry.on(Called, _called, "torch.log", "torch.exp", "log", "exp")

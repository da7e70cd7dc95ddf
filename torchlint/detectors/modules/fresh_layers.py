"""Layers that `forward` makes anew on every call."""

from __future__ import annotations

from torchlint.detectors.modules.structure import is_fully_seen
from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State
from torchlint.library.events import Called
from torchlint.library.facts.gradients import Gradient
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.conversions import is_conversion
from torchlint.source import tree
from torchlint.source.uses import attributes_named, later_reads


class LayerMadeInForward(Event):
    """The scene is where it is made."""

    run: Site
    has_random_weights: bool  # else it is a batch norm, which misses `eval()`


def _run(m: Machine, event: Called) -> None:
    module = event.receiver
    if not isinstance(module, Module) or module.stands_for or not _is_made_in_forward(m, module):
        return
    members = [each.value for each in module.members(m)]
    modules = [each for each in members if isinstance(each, Module)]
    if len(members) > len(modules) or not all(_is_as_it_was_made(m, each) for each in modules):
        return
    layers = [each for each in modules if isinstance(each, Layer)]
    has_random_weights = any(map(_starts_at_random, layers))
    misses_eval = any(each.has_weights and each.depends_on_mode for each in layers)
    if (has_random_weights or misses_eval) and _is_only_run(module.site):
        m.emit(LayerMadeInForward(m.scene(module.site), event.call.site, has_random_weights))


def _is_made_in_forward(m: Machine, module: Module) -> bool:
    if module.serial < m.frame.scope.serial:
        return False
    methods = (each.function for each in (*m.callers, m.frame) if each.function and each.function.owner)
    return any(
        each.syntax.name == "forward" and each.owner and "torch.nn.Module" in each.owner.external_bases
        for each in methods
    )


def _is_as_it_was_made(m: Machine, module: Module) -> bool:
    return module.is_unmodified and State.LOADED not in module.cells and is_fully_seen(m, module)


def _starts_at_random(layer: Layer) -> bool:
    """A normalization starts as the identity, as `PReLU` starts at a fixed slope."""
    gradient = layer.cells.get(State.GRADIENT)
    return isinstance(gradient, Gradient) and "Norm" not in layer.kind and layer.kind != "PReLU"


def _past_conversions(site: Site) -> Site:
    parent = site.parent
    while isinstance(parent.node, tree.Attribute) and is_conversion(parent.node.name) and parent.parent.method:
        site = parent.parent
        parent = site.parent
    return site


def _is_only_run(made: Site) -> bool:
    """Nothing fills it in, and nothing keeps it for the next call."""
    source, node = value = _past_conversions(made)
    match value.parent.node:
        case tree.Call(callee):
            return callee is node
        case tree.Assign([tree.Name(name)]) as assignment:
            reads = later_reads(source, assignment, name)
            return reads is not None and all(_is_called_or_moved(made.at(each)) for each in reads)
        case tree.Assign([tree.Attribute(_, name) as target]) as assignment:
            function = source.parents[assignment]
            uses = (each for each in attributes_named(source, name) if each is not target)
            return (
                isinstance(function, tree.FunctionDef)
                and function.name == "forward"
                and not any(isinstance(each, tree.Return) and each.end < node.start for each in function.walk())
                and all(_is_called_or_moved(made.at(each)) for each in uses if source.scope(each) is function)
            )
    return False


def _is_called_or_moved(use: Site) -> bool:
    result = _past_conversions(use)
    match result.parent.node:
        case tree.Call(callee):
            return callee is result.node
        case tree.Assign([target]):
            return use.at(target).text == use.text
    return isinstance(result.parent.node, tree.ExprStmt)


def register(registry: Registry) -> None:
    registry.on(Called, _run, "__call__")

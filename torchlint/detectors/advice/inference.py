"""A model in evaluation mode that records a graph which nothing can use."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.events import Event, Site
from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import spec_of
from torchlint.library.core.timeline import Act, Action, Timeline, identity
from torchlint.library.events import review
from torchlint.library.facts.unseen_code import SWITCH_GRAD_MODE
from torchlint.library.nn.modules import Module
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code
from torchlint.source.uses import bindings_of, later_reads, nodes_of

_LEAVES_THE_GRAPH = frozenset("item tolist numpy detach data argmax argmin argsort indices eq shape size".split())
_PRINTS = ("builtins.print", "builtins.float", "builtins.int", "builtins.len", "torch.argmax", "torch.eq")
_MAX_VARIABLES = 4


class PredictedWithGraph(Event):
    switched: Site


def _predicted_with_graph(timeline: Timeline) -> Iterator[Event]:
    m, seen = timeline.m, set()
    for switched in timeline.of(Act.EVAL):
        model = identity(switched.subject)
        for run in timeline.after(switched, Act.RUN, Act.TRAIN, Act.BACKWARD, Act.UNSEEN):
            if run.act is not Act.RUN:
                break
            if identity(run.subject) is not model or run.guard != NEVER or run.site in seen:
                continue
            seen.add(run.site)
            is_evaluating = timeline.logic.implies(run.path, switched.path)
            if is_evaluating and _is_only_read(m, *run.site, _MAX_VARIABLES) and not _may_have_no_graph(m, run):
                yield PredictedWithGraph(run.scene, switched.site)


def _may_have_no_graph(m: Machine, run: Action) -> bool:
    sites, model = (run.site, *run.scene.callers), identity(run.subject)
    sources = {site.source for site in sites}
    if isinstance(model, Module):
        classes = model.cls.ancestry(m) if model.cls else ()
        if any(Code(each.scope.source, each.syntax).refers_to(*SWITCH_GRAD_MODE) for each in classes):
            return True
        sources |= {model.site.source, *(each.scope.source for each in classes)}
    if any(map(_may_freeze, sources)):
        return True
    return any(_may_switch(m, site.source, node) for site in sites for node in site.source.ancestors(site.node))


def _may_freeze(source: Source) -> bool:
    """Whether there may be no graph in this file, though no block says so."""
    file = Code.of(source)
    return (
        file.accesses("requires_grad")
        or file.calls("requires_grad_", "freeze", "__enter__", "enter_context")
        or file.passes("requires_grad")
        or file.passes("volatile")
        or file.refers_to("torch.set_grad_enabled")
    )


def _may_switch(m: Machine, source: Source, node: tree.Node) -> bool:
    """Whether a block or a function around the run may be one in which autograd is off."""
    if isinstance(node, tree.With):
        managers = (m.external_calls.get(each.manager, "") for each in node.items)
        return not all(spec_of(each).is_plain_context for each in managers) or any(
            Code(source, each).refers_to(*SWITCH_GRAD_MODE) for each in node.items
        )
    return isinstance(node, tree.FunctionDef) and (bool(node.decorators) or node in _under_a_switch(source))


@per_source
def _under_a_switch(source: Source) -> set[tree.Node]:
    """The functions that a block or a function which switches autograd may lead to."""
    found: set[tree.Node] = set()
    for other in (*nodes_of(source, tree.With), *nodes_of(source, tree.FunctionDef)):
        headers = other.items if isinstance(other, tree.With) else getattr(other, "decorators", ())
        if any(Code(source, each).refers_to(*SWITCH_GRAD_MODE) for each in headers):
            found.update(each.node for each in Code(source, other).with_its_callees())
            methods = {each.name for each in other.walk() if isinstance(each, tree.Attribute)}
            classes = nodes_of(source, tree.ClassDef)
            found.update(each for cls in classes for name in methods for each in bindings_of(source, cls, name))
    return found


def _is_only_read(m: Machine, source: Source, node: tree.Node, variables: int) -> bool:
    """Whether all that is computed from an expression ends as numbers, indices or text, within its function."""
    parent = source.parents[node]
    match parent:
        case tree.Attribute(_, name) if name in _LEAVES_THE_GRAPH:
            return True
        case tree.Compare() | tree.FString():
            return True
        case tree.Argument():
            call = source.parents[parent]
            if m.external_calls.get(call) in _PRINTS:
                return True
            may_keep_it = call in m.project_calls or Code(source, getattr(call, "func", call)).refers_to(
                "torch.autograd", "torch.func"
            )
            return not may_keep_it and _is_only_read(m, source, call, variables)
        case tree.Attribute() | tree.Call() | tree.Subscript() | tree.Binary() | tree.Unary():
            return _is_only_read(m, source, parent, variables)
        case tree.Assign([target], _, value) if value is node and variables:
            targets = target.items if isinstance(target, tree.Display) else [target]
            reads = [later_reads(source, parent, each.id) if isinstance(each, tree.Name) else None for each in targets]
            later = [read for each in reads for read in each or () if not _is_unpacked_into(source, read)]
            return None not in reads and any(later) and all(_is_only_read(m, source, r, variables - 1) for r in later)
    return False


def _is_unpacked_into(source: Source, name: tree.Name) -> bool:
    display = source.parents[name]
    owner = source.parents[display]
    return isinstance(display, tree.Display) and display in getattr(owner, "targets", [getattr(owner, "target", None)])


def register(registry: Registry) -> None:
    review(registry, _predicted_with_graph)

"""What may move a model, anywhere that it goes."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.events import Site
from torchlint.library.facts.unseen_code import moves_in
from torchlint.library.nn.modules import gives_itself
from torchlint.project.devices import may_change_the_default_device
from torchlint.project.index import Project
from torchlint.project.placement.models import (
    Models,
    is_a_move,
)
from torchlint.project.slicing.backward import Slicer, library_method
from torchlint.project.slicing.flows import Flow, access_path, argument
from torchlint.project.slicing.forward import Lost, uses
from torchlint.project.variables import variables_of
from torchlint.source import tree
from torchlint.source.references import Code
from torchlint.source.uses import is_discarded

_WRAP_AND_MOVE = ("torch.nn.DataParallel", "torch.distributed.fsdp.FullyShardedDataParallel")
_HOOKS = ("register_forward_hook", "register_forward_pre_hook")


def unmoved_uses(slicer: Slicer, made: Flow, run: Site | None = None) -> list[Flow] | None:
    """Every expression that is this model. None if anything may move it, or a part of it, before its `run`."""
    steps = list(made.route())
    is_made_for_it = run and not made.crossings() and not any(each.field_name for each in steps)
    is_local = run and all(_is_a_local_variable(each) for each in steps if isinstance(each.node, tree.Name))
    return slicer.project.fact(
        _unmoved_uses, slicer, made.site, made.calls, run if is_made_for_it and is_local else None
    )


def _is_a_local_variable(name: Flow) -> bool:
    assert isinstance(name.node, tree.Name)
    return variables_of(name.source).owner(name.node, name.node.id) is name.source.scope(name.node)


def _unmoved_uses(
    project: Project, slicer: Slicer, made: Site, calls: tuple[Site, ...], until: Site | None
) -> list[Flow] | None:
    found = []
    for use in uses(slicer, Flow(made, (), calls), _same_model, until):
        if isinstance(use, Lost) or (_is_moved_whole(slicer, use) if use.part else _may_move(slicer, use)):
            return None
        found += [] if use.part else [use]
    return None if project.fact(may_change_the_default_device) else found


def _same_model(flow: Flow) -> list[Flow]:
    match flow.site.parent.node, flow.source.parents.get(flow.site.parent.node):
        case tree.Attribute(_, name) as method, tree.Call(func) as call if func is method and gives_itself(name):
            return [] if flow.part else [flow.at(call)]
        case tree.Attribute(_, "module" | "_orig_mod") as inner, _ if not flow.part:
            return [flow.at(inner)]
    return []


def _is_moved_whole(slicer: Slicer, container: Flow) -> bool:
    method = container.site.parent
    return isinstance(method.node, tree.Attribute) and is_a_move(slicer, container.at(method.parent.node))


def _may_move(slicer: Slicer, use: Flow) -> bool:
    source, node = use.site
    if isinstance(source.parents[node], tree.Argument):
        callees = slicer.callees(use.at(source.parents[source.parents[node]], ()))
        return any(library_method(each) in _WRAP_AND_MOVE for each in callees)
    for each in source.ancestors(node)[1:]:
        match each:
            case tree.Attribute() | tree.Subscript():
                continue
            case tree.Call(tree.Attribute(_, name)) if each.func.start == node.start:
                if is_a_move(slicer, use.at(each)) or (name == "load_state_dict" and argument(each, 2, "assign")):
                    return True
                if name in ("apply", *_HOOKS) and any(map(moves_in, _functions_given(slicer, use.at(each)))):
                    return True
                if name.removeprefix("named_") in ("parameters", "modules", "children", "buffers"):
                    continue
            case tree.Call(tree.Name("enumerate" | "list" | "zip")) | tree.Argument():
                continue
            case tree.For() | tree.Comprehension() | tree.Clause() if node is not getattr(each, "iterable", None):
                loop = source.parents[each] if isinstance(each, tree.Clause) else each
                return bool(moves_in(Code(source, loop)))
            case tree.Assign(targets, _, value) if node is not value:
                is_replaced = any(target.start == node.start for target in targets)
                return bool(moves_in(Code(source, each))) if is_replaced else _is_a_part_moved(use, targets[0])
        break
    return False


def _functions_given(slicer: Slicer, call: Flow) -> list[Code]:
    given = argument(call.node, 0)
    return [flow.site.code for flow, _ in slicer.origins(call.at(given, ()))] if given else []


def _is_a_part_moved(use: Flow, variable: tree.Node) -> bool:
    """As in `encoder = model.encoder`, and then `encoder.to(device)`."""
    moves = moves_in(Code(use.source, use.source.scope(use.node)))
    roots = (access_path(each.func)[0] for each in moves)
    return any(isinstance(each, tree.Name) and each.id == getattr(variable, "id", None) for each in roots)


def changes_to(slicer: Slicer, models: Models) -> Iterator[Flow]:
    """Each move of one of these as a whole, and each hook or unseen call that may move its data."""
    undone = {each.site for each in models.earlier_moves} - {each.site for each in models.moves}
    for made in (*(each.made for each in models.known), *(each.flow for each in models.others if not each.flow.part)):
        node, variables = made.node, variables_of(made.source)
        for read in variables.reads(made.site.parent.node, node.name) if isinstance(node, tree.Parameter) else [node]:
            for use in uses(slicer, Flow(made.site.at(read), (), made.calls), _same_model):
                if isinstance(use, Lost):
                    yield from [use.flow] if _is_given_to_be_changed(use.flow) else ()
                elif not use.part and isinstance(use.site.parent.node, tree.Attribute):
                    call = use.at(use.site.parent.parent.node)
                    if (is_a_move(slicer, call) and call.site not in undone) or _is_a_moving_hook(slicer, call):
                        yield call


def _is_given_to_be_changed(model: Flow) -> bool:
    """A call whose result is dropped works in place."""
    given = model.site.parent
    return isinstance(given.node, tree.Argument) and is_discarded(*given.parent)


def _is_a_moving_hook(slicer: Slicer, call: Flow) -> bool:
    return call.site.method in _HOOKS and any(map(moves_in, _functions_given(slicer, call)))

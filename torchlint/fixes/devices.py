"""Names a device as the surrounding code already does."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.fixes.patch import is_repeatable
from torchlint.flow.events import Site
from torchlint.library.facts.devices import Placement
from torchlint.source import tree
from torchlint.source.references import visible_bindings
from torchlint.source.uses import later_reads, names_in, nodes_of


def name_of(placement: Placement, at: Site) -> str | None:
    """What the code called the device when it moved or made something, if that means the same at this place."""
    decided = placement.trace[-1].site
    if decided.source is not at.source:
        return None
    match decided.node:
        case tree.Parameter(name) as parameter if at.source.scope(at.node) is at.source.parents[parameter]:
            return f"{name}.device"
        case tree.Call() as call if (device := _device_argument(call)) and means_the_same(decided.at(device), at):
            return decided.at(device).text
    return None


def first_input(at: Site) -> str | None:
    """The device of the batch that the `forward` around this place gets, where it uses that as a tensor."""
    match at.source.scope(at.node):
        case tree.FunctionDef("forward", _, [_, tree.Parameter(name, "positional"), *_]) as method:
            uses = (at.source.parents[each] for each in names_in(at.source, method, name))
            if any(isinstance(each, tree.Attribute) and each.name in ("shape", "size", "device") for each in uses):
                return f"{name}.device"
    return None


def means_the_same(expression: Site, at: Site) -> bool:
    """Whether each of its variables has been bound before that other place, and is visible there."""
    source, scopes = at.source, at.source.ancestors(at.node)
    names = [each for each in expression.node.walk() if isinstance(each, tree.Name)]
    bindings = [each for name in names for each in visible_bindings(source, name)]
    is_visible = all(source.scope(each) in scopes for each in bindings)
    is_earlier = all(each.end <= at.node.start or source.scope(each) is not source.scope(at.node) for each in bindings)
    is_stored_later = isinstance(expression.node, tree.Attribute) and any(
        each.value and each.function is source.scope(at.node) and each.value.start > at.node.start
        for each in source.module.attribute_stores.get(expression.node.name, ())
    )
    is_bound = bool(bindings) or not names
    return is_repeatable(expression.node) and is_bound and is_visible and is_earlier and not is_stored_later


def _device_argument(call: tree.Call) -> tree.Expr | None:
    match call:
        case tree.Call(tree.Attribute(_, "to"), [tree.Argument(value, None, ""), *_]):
            return value
    return next((each.value for each in call.arguments if each.keyword == "device"), None)


def device_it_is_moved_to(load: Site) -> str | None:
    """Where the code sends what it has just loaded, as in `torch.load(path).to(device)`."""
    for use in _uses(load):
        match use.source.parents.get(use.parent.node):
            case tree.Call(tree.Attribute(value, "to"), [tree.Argument(device, None, "")]) if value is use.node:
                target = use.at(device)
                return target.text if _is_a_device(target) and means_the_same(target, load) else None
    return None


def _is_a_device(target: Site) -> bool:
    """The argument of `.to` may as well be a dtype."""
    source, node = target
    if isinstance(node, tree.Constant) or (isinstance(node, tree.Attribute) and node.name == "device"):
        return True
    bindings = visible_bindings(source, node) if isinstance(node, tree.Name) else ()
    given = (each for each in nodes_of(source, tree.Argument) if each.keyword in ("device", "map_location"))
    return any(target.at(each).code.refers_to("torch.device", "torch.cuda") for each in bindings) or any(
        source.text(each.value) == target.text for each in given
    )


def is_copied_into_a_model(load: Site) -> bool:
    if any(each.name == "load_state_dict" for each in nodes_of(load.source, tree.FunctionDef)):
        return False
    for use in _uses(load):
        while isinstance(use.parent.node, tree.Subscript):
            use = use.parent
        match use.parent.node, use.source.parents.get(use.parent.node):
            case tree.Argument(), tree.Call(tree.Attribute(_, "load_state_dict"), arguments):
                return all(each.keyword != "assign" for each in arguments) and len(arguments) < 3
    return False


def _uses(value: Site) -> Iterator[Site]:
    yield value
    match value.parent.node:
        case tree.Assign([tree.Name(name)]) as assignment:
            yield from map(value.at, reversed(later_reads(value.source, assignment, name) or []))

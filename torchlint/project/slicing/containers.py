"""The items of lists, tuples and dicts, and the library calls that only hand items on."""

from __future__ import annotations

from types import EllipsisType

from torchlint.library.core.specs import spec_of
from torchlint.project.slicing.flows import ANY, Field, Flow, argument, may_match
from torchlint.source import tree


def items_of(flow: Flow) -> list[Flow] | None:
    """The expressions for an item of a display or a comprehension. None for anything else."""
    if not flow.part or isinstance(flow.part[0], Field):
        return None
    key, rest = flow.part[0], flow.part[1:]
    match flow.node:
        case tree.Display(_, items) if not any(isinstance(each, tree.Starred) for each in items):
            return [flow.at(each, rest) for index, each in enumerate(items) if may_match(key, index)]
        case tree.Display(_, items):
            return [
                flow.at(each.value, (ANY, *rest)) if isinstance(each, tree.Starred) else flow.at(each, rest)
                for each in items
            ]
        case tree.DictDisplay(keys, values):
            return [
                flow.at(value, rest if written else flow.part)
                for written, value in zip(keys, values, strict=True)
                if not isinstance(written, tree.Constant) or key is ANY or key == written.value
            ]
        case tree.Comprehension(_, results):
            return [flow.at(results[-1], rest)]
    return None


def through_library(call: Flow, name: str | None) -> list[Flow] | None:
    """Whence a library's function, or with no `name` a container's method, takes its result. None if it makes it."""
    node, part = call.node, call.part
    assert isinstance(node, tree.Call)
    if name is None:
        return _through_method(call, node)
    first = argument(node, 0, next(iter(spec_of(name).parameters), None))
    match name, part:
        case "builtins.dict", (str() | EllipsisType() as key, *rest) if not first:
            return [call.at(each.value, (*rest,)) for each in node.arguments if key in (ANY, each.keyword)]
        case "argparse.Namespace" | "types.SimpleNamespace", (Field(field), *rest) if given := argument(
            node, None, field
        ):
            return [call.at(given, (*rest,))]
        case "builtins.enumerate", (_, 1, *rest) if first:
            return [call.at(first, (ANY, *rest))]
        case "builtins.zip", (_, int(index), *rest) if zipped := argument(node, index):
            return [call.at(zipped, (ANY, *rest))]
        case "builtins.next" | "builtins.sum", _ if first:
            return [call.at(first, (ANY, *part))]
        case "builtins.getattr", _ if first and isinstance(written := argument(node, 1), tree.Constant):
            return [call.at(first, (Field(str(written.value)), *part))]
        case "builtins.getattr", _ if first:
            return [call.at(first, (Field("__dict__"), ANY, *part))]
        case "builtins.zip", (_, _, *rest) if node.arguments and node.arguments[0].star:
            return [call.at(node.arguments[0].value, (ANY, ANY, *rest))]
        case "typing.cast", _ if value := argument(node, 1):
            return [call.at(value)]
    spec = spec_of(name)
    if spec.scatters_inputs and not part:  # it is run in another way than what it wraps
        return None
    if spec.instance == "container" and part and not call.field_name:
        are_listed = spec.short_name == "Sequential"
        return [call.at(each.value, part[are_listed and not each.star :]) for each in node.arguments]
    if first and (spec.stands_for_input or spec.returns == "input" or spec.model == "adapted model"):
        return [call.at(first, part[spec.scatters_inputs and call.field_name == "module" :])]
    return None


def _through_method(call: Flow, node: tree.Call) -> list[Flow] | None:
    match node, call.part:
        case tree.Call(tree.Attribute(mapping, "items"), []), (_, 1, *rest):
            return [call.at(mapping, (ANY, *rest))]
        case tree.Call(tree.Attribute(mapping, "values"), []), (_, *rest) if not call.field_name:
            return [call.at(mapping, (ANY, *rest))]
        case tree.Call(tree.Attribute(mapping, "get" | "pop"), [tree.Argument(tree.Constant(str(key))), *others]), _:
            return [call.at(mapping, (key, *call.part)), *(call.at(each.value) for each in others)]
    return None

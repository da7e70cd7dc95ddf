"""What a fix that adds a method call, or evaluates an expression once more, has to know of that expression."""

from __future__ import annotations

from torchlint.fixes.safety.program import Program, is_called
from torchlint.flow.events import Site
from torchlint.library.tensor.tensors import tensor_method
from torchlint.source import tree


def is_always_a_tensor(program: Program, site: Site) -> bool:
    """Another caller may bring an object that has `numpy` and lacks the other methods of a tensor."""
    match site.node:
        case tree.Call(tree.Attribute(_, method)) if tensor_method(method).is_distinctive or method == "cpu":
            if site.node not in program.analysis.project_calls:
                return True
    return program.always(site, lambda each: each.is_tensor)


def runs_no_project_code(program: Program, site: Site) -> bool:
    """A property, a `get` or a `__getitem__` of the project's own may answer differently the second time."""
    nodes = [site.at(each) for each in site.node.walk()]
    read = [each.node.name for each in nodes if isinstance(each.node, tree.Attribute) and not is_called(each)]
    calls_it = any(each.node in program.analysis.project_calls for each in nodes)
    return not calls_it and not any(map(program.may_be_a_property, read))

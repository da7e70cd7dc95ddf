"""Models on their way through an `Accelerator`, whose `prepare` wraps them where there are several processes."""

from __future__ import annotations

from torchlint.flow.events import Site
from torchlint.project.slicing.backward import Slicer, library_method
from torchlint.project.slicing.flows import Flow, argument
from torchlint.source import tree


def unwrapped(site: Site) -> Site | None:
    """`model`, of `model.module` or `accelerator.unwrap_model(model)`."""
    match site.node:
        case tree.Attribute(model, "module") | tree.Call(tree.Attribute(_, "unwrap_model"), [tree.Argument(model), *_]):
            return site.at(model)
    return None


def given_to_prepare(slicer: Slicer, origin: Flow) -> Flow | None:
    """The argument that this origin stands for, if it is a result of `Accelerator.prepare`."""
    if origin.site.method != "prepare" or not isinstance(origin.node, tree.Call):
        return None
    is_one_of_several = len(origin.node.arguments) > 1
    position = next(iter(origin.part), None) if is_one_of_several else 0
    given = argument(origin.node, position) if isinstance(position, int) else None
    if given and all(library_method(each) == "accelerate.Accelerator.prepare" for each in slicer.callees(origin)):
        return origin.at(given, origin.part[is_one_of_several:])
    return None

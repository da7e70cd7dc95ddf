"""A call that runs a model, and the code that it may lead to."""

from __future__ import annotations

from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.library.facts.fetching import may_move_argument
from torchlint.library.facts.unseen_code import keeps_data_in_place
from torchlint.project.callers import methods_named
from torchlint.project.placement.holders import is_held
from torchlint.project.placement.models import Model, Models, is_pretrained_base, models_at, runs_a_pretrained_model
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Slicer
from torchlint.project.slicing.flows import ANY, Flow, access_path, argument
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code

_MAKE_TENSORS = tuple(
    f"torch.{each}" for each in ("tensor", "as_tensor", "from_numpy", "zeros", "ones", "empty", "full")
)
_MAKE_TENSORS += ("torch.Tensor", "torch.FloatTensor", "torch.LongTensor", "torch.pad_packed_sequence")


class ModelRun(NamedTuple):
    model: Flow
    models: Models
    code: list[Site]  # the project's functions that it may call


def model_run(slicer: Slicer, call: Flow) -> ModelRun | None:
    """None where it is no model's, or its code can't be told."""
    assert isinstance(call.node, tree.Call)
    model, method = call.at(call.node.func, ()), call.site.method
    models = models_at(slicer, model)
    is_a_function = any(isinstance(each.flow.node, tree.FunctionDef) for each in models.others)
    is_placed = any(not each.part for each in models.moves) or models.wrappers or is_held(slicer, model.site)
    if models.known or (is_placed and not is_a_function):
        forwards = (members.method(slicer, each, "forward") for each in models.classes)
        return ModelRun(model, models, [each for each in forwards if each])
    if not (method and call.site.receiver):
        return None
    model = call.at(call.site.receiver.node, ())
    models = models_at(slicer, model)
    defined = [each.flow.site for each in slicer.callees(call) if isinstance(each.flow.node, tree.FunctionDef)]
    code = defined or _named(slicer, models, method)
    return None if code is None else ModelRun(model, models, code)


def _named(slicer: Slicer, models: Models, method: str) -> list[Site] | None:
    """For a method of something whose class isn't known, each of the project's that has this name."""
    is_a_librarys = method == "forward" or runs_a_pretrained_model(method)
    if models.known and not models.others:
        return [] if is_a_librarys else None
    if slicer.stays_local or any(each.library for each in models.others) or method == "forward":
        return None
    return methods_named(slicer.project, method) or ([] if is_a_librarys else None)


def first_input(call: Flow) -> list[Flow]:
    return [call.at(each.value, (ANY,) if each.star else ()) for each in getattr(call.node, "arguments", ())[:1]]


def gives_data_in_place(function: Site) -> bool:
    return _gives_data_in_place(*function)


@per_source
def _gives_data_in_place(source: Source, function: tree.Node) -> bool:
    """Neither moves data, nor makes a tensor on the CPU that it may return."""
    reached = Code(source, function).with_its_callees()
    made = (source.parents[use] for code in reached for name in _MAKE_TENSORS for use in code.references(name))
    is_on_the_cpu = (isinstance(each, tree.Call) and not argument(each, None, "device") for each in made)
    return keeps_data_in_place(source, function) and not any(is_on_the_cpu)


def takes_input_as_it_comes(slicer: Slicer, model: Model, method: str, given: tree.Argument, call: Site) -> bool:
    """Whether this argument of a call reaches the model's layers wherever it is."""
    assert isinstance(call.node, tree.Call)
    function = model.cls and members.method(slicer, model.cls, method)
    if not function:
        is_pretrained = not model.cls or any(map(is_pretrained_base, members.ancestry(slicer, model.cls).libraries))
        return is_pretrained and (method == "forward" or runs_a_pretrained_model(method))
    assert isinstance(function.node, tree.FunctionDef) and model.cls
    names = [each.name for each in function.node.parameters]
    position = names.index(given.keyword) if given.keyword in names else call.node.arguments.index(given) + 1
    if members.method(slicer, model.cls, "__call__") or not _runs_layers(function, method):
        return False
    is_placed = given.keyword in names or not (given.keyword or given.star)
    return is_placed and not may_move_argument(function.source, function.node, position)


def _runs_layers(function: Site, method: str) -> bool:
    calls = (each for each in function.node.walk() if isinstance(each, tree.Call))
    return method == "forward" or any(
        members.class_of_receiver(function.at(access_path(each.func)[0])) for each in calls
    )

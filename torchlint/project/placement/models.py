"""Where a model was made, whether anything moves it, and what it does with its input."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from torchlint.flow.events import Site
from torchlint.library.core.specs import spec_of
from torchlint.library.facts.dtypes import DTYPES
from torchlint.library.facts.unseen_code import makes_weights, may_move_argument, moves_in
from torchlint.library.nn.modules import gives_itself
from torchlint.library.tensor.conversions import MOVES
from torchlint.project.devices import may_change_the_default_device
from torchlint.project.index import Project
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Origin, Slicer, library_method
from torchlint.project.slicing.flows import Field, Flow, access_path, argument
from torchlint.project.slicing.forward import Lost, uses
from torchlint.project.variables import variables_of
from torchlint.source import tree
from torchlint.source.references import Code
from torchlint.source.uses import is_discarded

_MAX_NESTING = 3
_PLACE_WEIGHTS = frozenset([*MOVES, "to_empty", "_apply", "type_as"])
_PLACING_KEYWORDS = ("device", "device_map", "quantization_config", "load_in_8bit", "load_in_4bit", "tp_plan")


class Model(NamedTuple):
    made: Flow
    cls: Site | None  # the project's
    library: str | None = None  # or else what has built it


@dataclass
class Models:
    """All that an expression may be."""

    known: list[Model] = field(default_factory=list)
    moves: list[Flow] = field(default_factory=list)  # the last on each way here
    wrappers: list[Flow] = field(default_factory=list)  # those that bring inputs to the model's device
    others: list[Origin] = field(default_factory=list)

    @property
    def classes(self) -> list[Site]:
        return list(dict.fromkeys(each.cls for each in self.known if each.cls))


def models_at(slicer: Slicer, start: Flow) -> Models:
    found, seen = Models(), {start}
    for flow, is_direct in (pending := [(start, True)]):
        for origin in slicer.origins(flow):
            inner, is_a_step = _unwrapped(origin), False
            if inner and origin.library:
                found.wrappers.append(origin.flow)
            elif inner and is_a_move(slicer, origin.flow):
                found.moves += [origin.flow] if is_direct else []
            elif inner:
                is_a_step = True
            elif models := _made(slicer, origin):
                found.known += models
            elif not isinstance(origin.flow.node, tree.Constant):
                found.others.append(origin)
            if inner and inner not in seen:
                seen.add(inner)
                pending.append((inner, is_direct and is_a_step))
    return found


def _unwrapped(origin: Origin) -> Flow | None:
    flow, library = origin
    match flow.node:
        case tree.Call() if library and spec_of(library).scatters_inputs:
            inner = argument(flow.node, 0, "module")
            return flow.at(inner) if inner else None
        case tree.Call(tree.Attribute(receiver, name)) if not library and gives_itself(name):
            return flow.at(receiver)
    return None


def is_a_move(slicer: Slicer, call: Flow) -> bool:
    match call.node:
        case tree.Call(tree.Attribute(_, "to"), arguments):
            target = argument(call.node, 0, "device")
            return not _names_a_dtype(slicer, call.at(target, ())) if target else any(each.star for each in arguments)
        case tree.Call(tree.Attribute(_, name)):
            return name in _PLACE_WEIGHTS
    return False


def _names_a_dtype(slicer: Slicer, target: Flow) -> bool:
    name = getattr(target.node, "name", None)
    if name in ("dtype", "device"):
        return bool(name == "dtype")
    return any(map(is_a_dtype, slicer.origins(target)))


def is_a_dtype(origin: Origin) -> bool:
    return Field("dtype") in origin.flow.part or (origin.library or "").removeprefix("torch.") in DTYPES.values()


def _made(slicer: Slicer, origin: Origin) -> list[Model]:
    flow, library = origin
    if not isinstance(flow.node, tree.Call) or flow.part:
        return []
    if library:
        return [Model(flow, None, library)] if _builds_a_model(library) else []
    found = []
    for callee, _ in slicer.callees(flow):
        is_loaded = callee.part == (Field("from_pretrained"),)
        cls = members.class_called(callee.at(callee.node, ()) if is_loaded else callee)
        ancestry = members.ancestry(slicer, cls) if cls else None
        if ancestry and ancestry.is_a_module and (not is_loaded or any(map(_is_pretrained, ancestry.libraries))):
            found.append(Model(flow, cls))
    return found


def _is_pretrained(base: str) -> bool:
    return spec_of(base).instance == "pretrained model"


def runs_a_pretrained_model(method: str) -> bool:
    return method == "generate" or spec_of(f"transformers.CLIPModel.{method}").runs_the_model


def _builds_a_model(name: str) -> bool:
    spec = spec_of(name)
    has_weights = spec.layer in ("weighted", "pair") or spec.name == "torch.nn.Sequential"
    is_prebuilt = spec.returns == "module" or spec.makes == "model"
    return has_weights or is_prebuilt or spec.model in ("pretrained model", "model from config")


def is_made_on_the_cpu(slicer: Slicer, model: Model) -> bool:
    """Whether it has weights, and neither its call nor its class puts them anywhere."""
    call = model.made
    assert isinstance(call.node, tree.Call)
    is_the_projects = model.cls is not None and not getattr(call.node.func, "name", "").startswith("from_")
    if not is_the_projects and any(
        each.star == "**" or each.keyword in _PLACING_KEYWORDS for each in call.node.arguments
    ):
        return False
    parameters = spec_of(model.library).parameters if model.library else ()
    if "device" in parameters and argument(call.node, parameters.index("device")):
        return False
    if any(is_in_a_context(slicer, each) for each in (call.site, *call.calls)):
        return False
    if model.cls is None and call.site.code.passes("device"):
        return False
    if model.cls is None:
        is_a_sequence = model.library == "torch.nn.Sequential"
        return (not is_a_sequence or makes_weights(call.site.code)) and not moves_in(call.site.code)
    return slicer.project.fact(_keeps_weights_on_the_cpu, slicer, model.cls, _MAX_NESTING)


def is_in_a_context(slicer: Slicer, site: Site) -> bool:
    """One that may change where weights are made."""
    items = (item for each in site.source.ancestors(site.node) if isinstance(each, tree.With) for item in each.items)
    managers = (site.at(getattr(each.manager, "func", each.manager)) for each in items)
    names = (library for each in managers for _, library in slicer.origins(Flow(each)))
    return any(not name or name == "torch.device" or not spec_of(name).is_plain_context for name in names)


def _keeps_weights_on_the_cpu(project: Project, slicer: Slicer, cls: Site, depth: int) -> bool:
    ancestry = members.ancestry(slicer, cls)
    methods = [each for owner in ancestry.classes for each in members.methods_of(owner)]
    initializers = [each for each in methods if getattr(each.node, "name", None) == "__init__"]
    building = [code for each in initializers for code in each.code.with_its_callees()]
    if "?" in ancestry.libraries or any(map(_places_itself, methods)) or any(map(_places_what_it_builds, building)):
        return False
    if any(map(makes_weights, building)) or any(map(_is_pretrained, ancestry.libraries)):
        return True
    calls = (each.at(node) for each in initializers for node in each.node.walk() if _is_kept(each.at(node)))
    parts = (part for each in calls for part in models_at(slicer, Flow(each)).known) if depth else ()
    return any(
        project.fact(_keeps_weights_on_the_cpu, slicer, each.cls, depth - 1)
        if each.cls
        else is_made_on_the_cpu(slicer, each)
        for each in parts
    )


def _is_kept(call: Site) -> bool:
    parent = call.parent.node if isinstance(call.node, tree.Call) else None
    return isinstance(parent, tree.Assign) and isinstance(parent.targets[0], tree.Attribute)


def _places_what_it_builds(code: Code) -> bool:
    uses_a_context = any(isinstance(each, tree.With) for each in code.node.walk()) and code.refers_to("torch.device")
    has_keywords = any(isinstance(each, tree.Constant) and each.value == "device" for each in code.node.walk())
    return bool(moves_in(code)) or code.passes("device") or code.passes("device_map") or uses_a_context or has_keywords


def _places_itself(method: Site) -> bool:
    """Whether it moves `self`, or moves a part for good."""
    moves = (method.at(each) for each in moves_in(method.code))
    return any(
        is_discarded(*each) or _is_kept(each) or (each.receiver and _is_self(method, each.receiver.node))
        for each in moves
    )


def _is_self(method: Site, node: tree.Node) -> bool:
    first = getattr(method.node, "parameters", [])[:1]
    return isinstance(node, tree.Name) and any(each.name == node.id for each in first)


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
        if isinstance(use, Lost) or (not use.part and _may_move(slicer, use)):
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
                if name == "apply" and any(map(moves_in, _functions_given(slicer, use.at(each)))):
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


_WRAP_AND_MOVE = ("torch.nn.DataParallel", "torch.distributed.fsdp.FullyShardedDataParallel")


def _functions_given(slicer: Slicer, call: Flow) -> list[Code]:
    given = argument(call.node, 0)
    return [flow.site.code for flow, _ in slicer.origins(call.at(given, ()))] if given else []


def _is_a_part_moved(use: Flow, variable: tree.Node) -> bool:
    """As in `encoder = model.encoder`, and then `encoder.to(device)`."""
    moves = moves_in(Code(use.source, use.source.scope(use.node)))
    roots = (access_path(each.func)[0] for each in moves)
    return any(isinstance(each, tree.Name) and each.id == getattr(variable, "id", None) for each in roots)


def takes_input_as_it_comes(slicer: Slicer, model: Model, method: str, given: tree.Argument, call: Site) -> bool:
    """Whether this argument of a call reaches the model's layers wherever it is."""
    assert isinstance(call.node, tree.Call)
    function = model.cls and members.method(slicer, model.cls, method)
    if not function:
        is_pretrained = not model.cls or any(map(_is_pretrained, members.ancestry(slicer, model.cls).libraries))
        return is_pretrained and (method == "forward" or runs_a_pretrained_model(method))
    assert isinstance(function.node, tree.FunctionDef) and model.cls
    names = [each.name for each in function.node.parameters]
    position = names.index(given.keyword) if given.keyword in names else call.node.arguments.index(given) + 1
    if members.method(slicer, model.cls, "__call__") or not _runs_layers(function):
        return False
    is_placed = given.keyword in names or not (given.keyword or given.star)
    return is_placed and not may_move_argument(function.source, function.node, position)


def _runs_layers(method: Site) -> bool:
    calls = (each for each in method.node.walk() if isinstance(each, tree.Call))
    return any(_is_self(method, access_path(each.func)[0]) for each in calls) or method.node.name == "forward"  # type: ignore[attr-defined]

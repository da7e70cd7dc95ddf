"""Whether what is saved can have nothing from a GPU in it."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.events import Site
from torchlint.library.core.specs import spec_of
from torchlint.library.facts.unseen_code import chooses_devices
from torchlint.project.placement.building import is_made_on_the_cpu
from torchlint.project.placement.data import locate
from torchlint.project.placement.models import (
    models_at,
)
from torchlint.project.placement.moves import unmoved_uses
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Origin, Slicer
from torchlint.project.slicing.flows import ANY, Flow, access_path, outermost_access
from torchlint.source import tree
from torchlint.source.references import Code, dotted_names
from torchlint.source.uses import names_in

_MAX_FLOWS = 150
_MAX_NESTING = 4
_CONTAINERS = ("builtins.dict", "builtins.list", "collections.OrderedDict", "collections.defaultdict")
_HOST_TYPES = ("builtins.", "numpy.", "pandas.", "pathlib.", "argparse.")
_GIVE_PLAIN_VALUES = ("builtins.len", "builtins.int", "builtins.float", "builtins.str", "builtins.bool")
_RANDOM_STATES = (
    "torch.get_rng_state",
    "torch.random.get_rng_state",
    "torch.cuda.get_rng_state",
    "torch.cuda.get_rng_state_all",
)
_GENERIC = ("typing.", "collections.")


def is_free_of_gpus(slicer: Slicer, saved: Site, load: Site) -> bool:
    """Data leaves the CPU only where code picks a device, or comes in from outside: not by the `load` of this file."""
    if _is_saved_by_a_patched_torch(saved):
        return False
    seen = {Flow(saved)}
    for flow in (pending := [Flow(saved)]):
        for origin in (each for each in slicer.origins(flow, _is_declared_as_host_data) if each.flow.site != load):
            inner = [flow.at(flow.node, (*flow.part, ANY))] if _is_a_container(origin) else _inputs(slicer, origin)
            if inner is None or len(seen) > _MAX_FLOWS or any(len(each.part) > _MAX_NESTING for each in inner):
                return False
            pending += (each for each in inner if each not in seen)
            seen.update(inner)
    return True


def _is_saved_by_a_patched_torch(saved: Site) -> bool:
    blocks = (each for each in saved.source.ancestors(saved.node) if isinstance(each, tree.With))
    managers = (saved.at(item.manager) for each in blocks for item in each.items)
    patches = (each.node for each in managers if each.code.refers_to("unittest.mock.patch"))
    return any(str(getattr(each, "value", "")).startswith("torch.") for patch in patches for each in patch.walk())


def _is_a_container(origin: Origin) -> bool:
    is_one = isinstance(origin.flow.node, tree.Display | tree.DictDisplay | tree.Comprehension)
    return (is_one or origin.library in _CONTAINERS) and not origin.flow.part


def _inputs(slicer: Slicer, origin: Origin) -> list[Flow] | None:
    """What must be free of GPUs for this to be. None if it may not be."""
    flow, library = origin
    match flow.node:
        case tree.Constant() | tree.FString() | tree.FunctionDef() | tree.ClassDef() | tree.Alias() | tree.Name():
            return []
        case tree.Parameter():
            return [] if _is_declared_as_host_data(flow) else None
        case tree.Call(tree.Attribute(model, "state_dict"), []):
            owner = flow.at(model, ())
            return [] if _keeps_only_numbers(slicer, owner) or _stays_on_the_cpu(slicer, owner) else None
        case tree.Call() as call:
            return _inputs_of_call(slicer, flow, call, library)
        case tree.Display() | tree.DictDisplay() | tree.Comprehension():
            return [flow.at(flow.node, (ANY,))]
    return [flow.at(each, ()) for each in flow.node.children() if isinstance(each, tree.Expr)]


def _inputs_of_call(slicer: Slicer, flow: Flow, call: tree.Call, library: str | None) -> list[Flow] | None:
    spec = spec_of(library) if library else None
    if flow.site.method in ("cpu", "numpy", "tolist", "item", "parse_args") or (spec and spec.gives):
        return []
    if library in (*_GIVE_PLAIN_VALUES, *_RANDOM_STATES):
        return []
    if models_at(slicer, flow.at(call, ())).known:
        return [] if _stays_on_the_cpu(slicer, flow.at(call, ())) else None
    if library == "torch.load" or chooses_devices(flow.site.code) or flow.site.code.passes("device"):
        found = locate(slicer, flow.at(call, ()))
        return [] if found.on_the_cpu and not (found.on_a_device or found.with_a_module or found.unknown) else None
    given = [flow.at(each.value, ()) for each in call.arguments]
    if made := members.classes_made(slicer, flow.at(call, ())):
        classes = (each for cls in made for each in members.ancestry(slicer, cls).classes)
        return None if any(chooses_devices(each.code) for each in classes) else given
    if library:
        return given if spec and (spec.arguments == "unchanged" or not _may_pick_a_device(flow)) else None
    return [*given, flow.at(call.func.value if isinstance(call.func, tree.Attribute) else call.func, ())]


def _may_pick_a_device(call: Flow) -> bool:
    """A library that isn't known may load a model onto a GPU by itself, in a file that works with models."""
    file = Code.of(call.source)
    return chooses_devices(file) or file.calls("eval", "parameters", "state_dict", "from_pretrained")


def _keeps_only_numbers(slicer: Slicer, owner: Flow) -> bool:
    """A library's scheduler or gradient scaler, to which no attribute is added."""
    stores = (each for found in owner.source.module.attribute_stores.values() for each in found)
    if any(each.receiver == owner.site.text for each in stores):
        return False
    makers = [each.library for each in slicer.origins(owner) if not isinstance(each.flow.node, tree.Constant)]
    return bool(makers) and all(each and spec_of(each).model in ("scheduler", "scaler") for each in makers)


def _stays_on_the_cpu(slicer: Slicer, model: Flow) -> bool:
    models = models_at(slicer, model)
    if models.moves:
        places = [locate(slicer, each) for each in models.moves]
        is_always_moved = all(any(step in models.moves for step in each.made.route()) for each in models.known)
        is_last = all(_nothing_comes_between(each.site, model.site) for each in models.moves)
        return (
            is_always_moved
            and is_last
            and all(each.on_the_cpu and not (each.on_a_device or each.unknown) for each in places)
        )
    stay = (is_made_on_the_cpu(slicer, each) and unmoved_uses(slicer, each.made) is not None for each in models.known)
    return bool(models.known) and not models.others and all(stay)


def _nothing_comes_between(move: Site, model: Site) -> bool:
    """A module moves in place, so any call that gets it after the move may move it again."""
    source, scope = model.source, model.source.scope(model.node)
    if move.source is not source or source.scope(move.node) is not scope:
        return False
    root = access_path(model.node)[0]
    mentions = names_in(source, scope, root.id) if isinstance(root, tree.Name) else ()
    between = (outermost_access(source, each) for each in mentions if move.node.end <= each.start < model.node.start)
    return not any(isinstance(source.parents[each], tree.Argument) for each in between)


def _is_declared_as_host_data(parameter: Flow) -> bool:
    if not isinstance(parameter.node, tree.Parameter) or not parameter.node.annotation:
        return False
    annotation = parameter.site.at(parameter.node.annotation)
    return all(
        each.startswith((*_HOST_TYPES, *_GENERIC))
        and not each.endswith((".Any", ".object"))
        and not _is_bare(annotation, each)
        for each in _names(annotation)
    )


def _is_bare(annotation: Site, name: str) -> bool:
    """A container that doesn't say what it holds."""
    is_a_container = name.startswith(_GENERIC) or name.rpartition(".")[2] in ("dict", "list", "tuple", "set")
    return is_a_container and not any(isinstance(each, tree.Subscript) for each in annotation.node.walk())


def _names(annotation: Site) -> Iterator[str]:
    match annotation.node:
        case tree.Name() | tree.Attribute():
            yield from dotted_names(*annotation) or ["?"]
        case tree.Constant(str()):
            yield "?"
        case node:
            yield from (name for each in node.children() for name in _names(annotation.at(each)))

"""Whether a model's weights are on the CPU once it has been built."""

from __future__ import annotations

from torchlint.flow.events import Site
from torchlint.library.core.specs import spec_of
from torchlint.library.facts.unseen_code import makes_layers, moves_in
from torchlint.project.index import Project
from torchlint.project.placement.models import (
    Model,
    is_pretrained_base,
    models_at,
)
from torchlint.project.placement.moves import changes_to
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Slicer
from torchlint.project.slicing.definitions import reaching
from torchlint.project.slicing.flows import Field, Flow, Key, access_path, argument
from torchlint.source import tree
from torchlint.source.references import Code
from torchlint.source.uses import is_discarded

_MAX_NESTING = 3
_PLACING_KEYWORDS = ("device", "device_map", "quantization_config", "load_in_8bit", "load_in_4bit", "tp_plan")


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
    if model.cls is None and (call.site.code.passes("device") or _may_lack_weights(model)):
        return False
    if model.cls is None:
        is_a_sequence = model.library == "torch.nn.Sequential"
        return (not is_a_sequence or makes_layers(call.site.code)) and not moves_in(call.site.code)
    return slicer.project.fact(_keeps_weights_on_the_cpu, slicer, model.cls, _MAX_NESTING)


def _may_lack_weights(layer: Model) -> bool:
    """A normalization needn't be affine."""
    spec = spec_of(layer.library or "")
    return spec.layer == "weighted" and "Norm" in spec.short_name


def is_in_a_context(slicer: Slicer, site: Site) -> bool:
    """One that may change where weights are made."""
    items = (item for each in site.source.ancestors(site.node) if isinstance(each, tree.With) for item in each.items)
    managers = (site.at(getattr(each.manager, "func", each.manager)) for each in items)
    names = (library for each in managers for _, library in slicer.origins(Flow(each)))
    return any(not name or name == "torch.device" or not spec_of(name).is_plain_context for name in names)


def _keeps_weights_on_the_cpu(project: Project, slicer: Slicer, cls: Site, depth: int) -> bool:
    """A bare parameter is no evidence: any code that reads it may take it to the input's device, as a tensor."""
    ancestry = members.ancestry(slicer, cls)
    methods = [each for owner in ancestry.classes for each in members.methods_of(owner)]
    initializers = [each for each in methods if getattr(each.node, "name", None) == "__init__"]
    building = [code for each in initializers for code in each.code.with_its_callees()]
    if "?" in ancestry.libraries or any(map(_places_itself, methods)) or any(map(_places_what_it_builds, building)):
        return False
    if any(map(makes_layers, building)) or any(map(is_pretrained_base, ancestry.libraries)):
        return True
    kept = (each.at(node) for each in initializers for node in each.node.walk() if _is_kept(each.at(node)))
    found = [models_at(slicer, Flow(each)) for each in kept] if depth else []
    if any(each.moves or (each.known and any(changes_to(slicer, each))) for each in found):
        return False  # it may be given parts that were moved, or whose maker moves them later
    parts = (part for each in found for part in each.known)
    return any(
        project.fact(_keeps_weights_on_the_cpu, slicer, each.cls, depth - 1)
        if each.cls
        else is_made_on_the_cpu(slicer, each)
        for each in parts
    )


def _is_kept(value: Site) -> bool:
    parent = value.parent.node if isinstance(value.node, tree.Call | tree.Name) else None
    return (
        isinstance(parent, tree.Assign) and parent.value is value.node and isinstance(parent.targets[0], tree.Attribute)
    )


def _places_what_it_builds(code: Code) -> bool:
    uses_a_context = any(isinstance(each, tree.With) for each in code.node.walk()) and code.refers_to("torch.device")
    has_keywords = any(isinstance(each, tree.Constant) and each.value == "device" for each in code.node.walk())
    spread = (code.source.parents[each] for each in code.node.walk() if getattr(each, "star", "") == "**")
    hands_keywords_on = any(makes_layers(code._replace(node=each.func)) for each in spread if type(each) is tree.Call)
    names_a_device = code.passes("device") or code.passes("device_map") or has_keywords
    return bool(_moves_away(code)) or names_a_device or uses_a_context or hands_keywords_on


def _moves_away(code: Code) -> list[tree.Call]:
    """All but those to where the module's own weights are, as with `self.head.weight.device`."""
    targets = ((each, argument(each, 0, "device")) for each in moves_in(code))
    return [move for move, target in targets if not (target and _is_its_own_device(Site(code.source, target)))]


def _is_its_own_device(target: Site) -> bool:
    bound = reaching(target.source, target.node, ()) if isinstance(target.node, tree.Name) else []
    for value in [each.value for each in bound] or [target.node]:
        root, part = access_path(value)
        if len(part) < 2 or part[-1] != Field("device") or not members.class_of_receiver(target.at(root)):
            return False
        if not _is_made_by_it(target.at(value), part[0]):
            return False
    return True


def _is_made_by_it(device: Site, held: Key) -> bool:
    """Unlike its settings, which a caller gives it."""
    name = getattr(held, "name", "")
    stores = device.source.module.attribute_stores.get(name, ())
    return all(each.value and Code(device.source, each.value).refers_to("torch") for each in stores) and bool(
        stores or Code.of(device.source).calls("register_parameter", "register_buffer")
    )


def _places_itself(method: Site) -> bool:
    """Whether it moves `self`, or moves a part for good."""
    moves = (method.at(each) for each in _moves_away(method.code))
    return any(
        is_discarded(*each) or _is_kept(each) or (each.receiver and members.class_of_receiver(each.receiver))
        for each in moves
    )

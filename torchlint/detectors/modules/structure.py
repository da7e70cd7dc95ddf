"""How a module is put together: what it registers, what it only holds, and what it lacks."""

from __future__ import annotations

from torchlint.flow.events import Event, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.functions import Function
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State
from torchlint.library.events import Assigned, Called, Initialized, Read
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.containers import ModuleContainer
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modes import Hook
from torchlint.library.nn.modules import Module
from torchlint.library.nn.weights import PrebuiltModel
from torchlint.library.tensor.tensors import Tensor
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, may_be_on, visible_bindings
from torchlint.source.uses import nodes_of

_EXPECTED_ELSEWHERE = ("device", "module")


class LayersUnregistered(Event):
    """The scene is the assignment of a plain list or dict."""

    name: str
    kind: str
    layer: Site
    holds_only_layers: bool

    @property
    def is_added_to_a_list(self) -> bool:
        """A `ModuleList` can't stand in for it there."""
        return self.name in _operand_names(self.scene.site.source)


@per_source
def _operand_names(source: Source) -> set[str | None]:
    return {getattr(side, "name", None) for each in nodes_of(source, tree.Binary) for side in (each.left, each.right)}


class ParameterCopyAssigned(Event):
    guard: Guard
    name: str
    copy: Site


class TensorAssignedOverParameter(Event):
    guard: Guard
    name: str


class BaseNotInitialized(Event):
    """The scene is the definition of `__init__`."""

    needs_arguments: bool


class AttributeMissing(Event):
    name: str
    made: Site
    guard: Guard


class HooksSkipped(Event):
    hook: Site


class LayerRepeated(Event):
    """A container is given the same layer several times, by multiplying a list."""

    layer: Site


def is_fully_seen(m: Machine, module: Module) -> bool:
    """Whether torch.nn is all that it inherits from, so that its attributes are those that were seen."""
    if module.cls is None:
        return isinstance(module, Layer | ModuleContainer | PrebuiltModel)
    is_plain = not module.cls.has_unknown_base and all(
        base.startswith("torch.nn.") for base in module.cls.external_bases
    )
    is_wrapper = any("Parallel" in base for base in module.cls.external_bases)
    return is_plain and not is_wrapper and not any(module.cls.find(m, name) for name in ("__getattr__", "__setattr__"))


def _assigned(m: Machine, event: Assigned) -> None:
    module, name, value = event.owner, event.name, event.value
    if not isinstance(module, Module):
        return
    before = m.narrow(module.cell(name))
    for guard, tensor in cases(m, value, Tensor):
        if tensor.operation and tensor.operation.name == "parameter copy" and name not in module.buffers:
            m.emit(ParameterCopyAssigned(m.scene(m.statement), guard, name, tensor.operation.site))
        elif _is_a_parameter(m, before) and _is_computed(tensor) and is_fully_seen(m, module):
            m.emit(TensorAssignedOverParameter(m.scene(m.statement), guard, name))


def _is_a_parameter(m: Machine, value: Value) -> bool:
    return isinstance(value, Tensor) and value.is_parameter and not _may_unregister(m.code(m.statement.source))


def _may_unregister(file: Code) -> bool:
    utilities = ("parametrize", "parametrizations", "prune", "weight_norm", "spectral_norm")
    return file.accesses("_parameters", "parametrizations") or file.refers_to(
        "builtins.delattr", *(f"torch.nn.utils.{each}" for each in utilities)
    )


def _is_computed(tensor: Tensor) -> bool:
    """A conversion that has nothing to do gives the parameter itself."""
    return (
        not tensor.is_parameter and tensor.operation is not None and tensor.operation.name not in ("Parameter", "model")
    )


def _is_mixed_in(initializer: Function) -> bool:
    """A class of this file has it as one of several bases, and another of them may initialize `nn.Module`."""
    return initializer.owner is not None and initializer.owner.syntax in _mixins(initializer.scope.source)


@per_source
def _mixins(source: Source) -> set[tree.Node]:
    bases = (
        base.value for each in nodes_of(source, tree.ClassDef) if len(each.arguments) > 1 for base in each.arguments
    )
    return {
        cls
        for base in bases
        for name in base.walk()
        if isinstance(name, tree.Name)
        for cls in visible_bindings(source, name)
    }


@per_source
def _assigns_without_its_base(source: Source, initializer: tree.Node) -> bool:
    if any(isinstance(each, tree.Attribute) and each.name in ("__init__", "__dict__") for each in initializer.walk()):
        return False
    is_a_sketch = not any(isinstance(each, tree.Assign) for each in initializer.walk())
    return not is_a_sketch and not Code(source, initializer).refers_to("abc.abstractmethod")


def _initialized(m: Machine, event: Initialized) -> None:
    module, initializer = event
    assert isinstance(module, Module)
    is_used_as_a_module = module.cls is not None and (module.cls.find(m, "forward") or module.members(m)[1:])
    is_direct = initializer.owner is not None and initializer.owner.ancestry(m) == [initializer.owner]
    if (
        is_used_as_a_module
        and is_direct
        and _assigns_without_its_base(*initializer.site)
        and module.is_unmodified
        and is_fully_seen(m, module)
        and not _is_mixed_in(initializer)
    ):
        m.emit(BaseNotInitialized(m.scene(initializer.site), needs_arguments=type(module) is not Module))
    for each in module.unregistered:
        scene = m.scene(module.assigned_at[each.name])
        m.emit(LayersUnregistered(scene, each.name, each.kind, each.layer, each.holds_only_layers))


def _missing(m: Machine, event: Read) -> None:
    name, site, module = event
    if (
        not isinstance(module, Module)
        or not module.is_unmodified
        or name in module.cells
        or not is_fully_seen(m, module)
    ):
        return
    sources = {m.source, *(cls.scope.source for cls in (module.cls.ancestry(m) if module.cls else ()))}
    own = module.cls and any(each.accesses_own(name) for each in module.cls.code(m))
    stores = [(source, store) for source in sources for store in source.module.attribute_stores.get(name, ())]
    classes = [cls.syntax for cls in module.cls.ancestry(m)] if module.cls else []
    if site and not any(own or may_be_on(source, store, classes) for source, store in stores):
        was_found = module.unseen.answers.get(("has attribute", name), NEVER)
        m.emit(AttributeMissing(m.scene(site), name, module.site, -was_found))


def _called_directly(m: Machine, event: Called) -> None:
    module, call = event.receiver, event.call
    if not isinstance(module, Module):
        return
    match call.site.node, m.narrow(module.cell(State.HOOKED)):
        case tree.Call(tree.Attribute(_, "forward")), Hook(site) if call.is_written:
            m.emit(HooksSkipped(m.scene(call.site), site))


def _repeated(m: Machine, event: Called) -> None:
    if not isinstance(event.receiver, ModuleContainer):
        return
    call = event.call
    given = [*call.positional, *call.unseen_positional]
    match call.written, given:
        case [tree.Argument(tree.Binary(tree.Display("list", [tree.Call()]), "*") as product)], [Seq() as layers]:
            for _, layer in cases(m, layers.elements(m).items[0], Module):
                if any(isinstance(each.value, Module) and each.value.has_weights for each in layer.members(m)):
                    m.emit(LayerRepeated(m.scene(call.site.at(product)), layer.site))


def register(registry: Registry) -> None:
    registry.on(Assigned, _assigned)
    registry.on(Initialized, _initialized)
    registry.on(Read, _missing, *_EXPECTED_ELSEWHERE)
    registry.on(Called, _called_directly, "forward")
    registry.on(Called, _repeated, "__init__")

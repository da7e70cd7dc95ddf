"""How a module is put together: what it registers, what it only holds, and what it lacks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value, options
from torchlint.flow.values.containers import Container, Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.functions import Function
from torchlint.library import assignments, tables
from torchlint.library.callers import constructor_methods
from torchlint.library.layers import Layer
from torchlint.library.module_containers import ModuleContainer
from torchlint.library.modules import ON_ASSIGNMENT, ON_DIRECT_CALL, ON_INITIALIZED, ON_MISSING, Module, module_method
from torchlint.library.places import cases
from torchlint.library.tensors import Tensor
from torchlint.library.vision_models import PrebuiltModel
from torchlint.library.world import State
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import is_discarded, nodes_of

_REGISTER = {"add_module", "setattr", "register_parameter", "parameters"}
_UNREGISTER = {"_parameters", "delattr", "parametrize", "parametrizations", "prune", "weight_norm", "spectral_norm"}
_EXPECTED_ELSEWHERE = ("device", "module")


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class ParameterCopyAssigned(Event):
    guard: Guard
    name: str
    copy: Site


@dataclass(frozen=True)
class TensorAssignedOverParameter(Event):
    guard: Guard
    name: str


@dataclass(frozen=True)
class BaseNotInitialized(Event):
    """The scene is the definition of `__init__`."""

    needs_arguments: bool


@dataclass(frozen=True)
class AttributeMissing(Event):
    name: str
    made: Site
    guard: Guard


@dataclass(frozen=True)
class HooksSkipped(Event):
    hook: Site


@dataclass(slots=True, eq=False)
class _Hook(Value):
    site: Site


def is_fully_seen(m: Machine, module: Module) -> bool:
    """Whether torch.nn is all that it inherits from, so that its attributes are those that were seen."""
    if module.cls is None:
        return isinstance(module, Layer | ModuleContainer | PrebuiltModel)
    is_plain = not module.cls.has_unknown_base and all(
        base.startswith("torch.nn.") for base in module.cls.external_bases
    )
    is_wrapper = any("Parallel" in base for base in module.cls.external_bases)
    return is_plain and not is_wrapper and not any(module.cls.find(m, name) for name in ("__getattr__", "__setattr__"))


def _assigned(m: Machine, module: Module, name: str, value: Value) -> None:
    if name in ("requires_grad", "training", *assignments.MISSPELLED_FLAGS) and _ignores(m, module, name, value):
        assignments.ignored(m, "module", name)
    before = m.narrow(module.cell(name))
    for guard, tensor in cases(m, value, Tensor):
        if tensor.operation and tensor.operation.name == "parameter copy" and name not in module.buffers:
            m.emit(ParameterCopyAssigned(m.scene(m.statement), guard, name, tensor.operation.site))
        elif _is_a_parameter(m, before) and _is_computed(tensor) and is_fully_seen(m, module):
            m.emit(TensorAssignedOverParameter(m.scene(m.statement), guard, name))


def _is_a_parameter(m: Machine, value: Value) -> bool:
    return isinstance(value, Tensor) and value.is_parameter and not _UNREGISTER & m.statement.source.mentions()


def _is_computed(tensor: Tensor) -> bool:
    """A conversion that has nothing to do gives the parameter itself."""
    return (
        not tensor.is_parameter and tensor.operation is not None and tensor.operation.name not in ("Parameter", "model")
    )


def _ignores(m: Machine, module: Module, name: str, value: Value) -> bool:
    """Whether a module's own code has no use for this flag."""
    own = module.cls.ancestry(m) if module.cls else ()
    is_read = any(name in cls.scope.source.mentions(cls.syntax) for cls in own)
    if name == "training":
        is_off = isinstance(value, Const) and value.value is False and "eval" not in m.statement.source.mentions()
        sensitive = (each.value.depends_on_mode for each in module.members(m)[1:] if isinstance(each.value, Layer))
        return is_off and not is_read and State.MODE not in module.cells and any(sensitive)
    return not is_read and (module.cls is None or is_fully_seen(m, module)) and isinstance(value, Const)


def _is_mixed_in(initializer: Function) -> bool:
    """A class of this file has it as one of several bases, and another of them may initialize `nn.Module`."""
    return initializer.owner is not None and initializer.owner.syntax.name in _mixins(initializer.scope.source)


@per_source
def _mixins(source: Source) -> set[str]:
    derived = (each for each in nodes_of(source, tree.ClassDef) if len(each.arguments) > 1)
    return {name for each in derived for base in each.arguments for name in source.mentions(base)}


def _initialized(m: Machine, module: Module, initializer: Function) -> None:
    source = initializer.scope.source
    words = source.mentions(initializer.syntax)
    is_a_sketch = not any(isinstance(each, tree.Assign) for each in initializer.syntax.walk())
    is_used_as_a_module = module.cls is not None and (module.cls.find(m, "forward") or module.members(m)[1:])
    is_direct = initializer.owner is not None and initializer.owner.ancestry(m) == [initializer.owner]
    is_needed = is_used_as_a_module and is_direct and not is_a_sketch and "abstractmethod" not in words
    if (
        "__init__" not in words
        and "__dict__" not in words
        and is_needed
        and module.is_unmodified
        and is_fully_seen(m, module)
        and not _is_mixed_in(initializer)
    ):
        m.emit(BaseNotInitialized(m.scene(initializer.site), needs_arguments=type(module) is not Module))
    held = [(name, each) for name, value in module.cells.items() if isinstance(name, str) for each in options(value)]
    containers = [(name, each) for name, each in held if isinstance(each, Container) and name in module.assigned_at]
    registered = {member.value for member in module.members(m)} if containers else set()
    for name, container in containers:
        items = _items(m, container)
        loose = [each for each in _trainable(m, items, 2) if each not in registered and each.serial > module.serial]
        loose = [each for each in loose if State.OPTIMIZER not in each.cells]
        if {"autograd", "grad"} <= source.mentions() or (module.cls and module.cls.find(m, "zero_grad")):
            # It looks after such parameters by hand.
            loose = [each for each in loose if isinstance(each, Module)]
        if isinstance(container, Dict) and "values" in words and words & {"ModuleList", "Sequential"}:
            continue  # its values are registered together
        if isinstance(container, Dict) and _is_a_menu(m, module, initializer, name):
            continue
        unkeyed = _layer_under_an_unknown_key(m, initializer, name) if isinstance(container, Dict) else None
        if unkeyed and not loose and not _REGISTER & words and "ModuleDict" not in words:
            m.emit(LayersUnregistered(m.scene(module.assigned_at[name]), name, container.kind, unkeyed, True))
        is_hidden_on_purpose = isinstance(container, Seq) and container.elements(m).exact and len(items) == 1
        if loose and not is_hidden_on_purpose and not _REGISTER & words:
            first = loose[0].site if isinstance(loose[0], Module) else module.assigned_at[name]
            only_layers = all(isinstance(each, Module) for item in items for each in options(item))
            m.emit(LayersUnregistered(m.scene(module.assigned_at[name]), name, container.kind, first, only_layers))
            m.escape(*loose)  # this is the fault; what follows from it isn't reported again


def _is_a_menu(m: Machine, module: Module, initializer: Function, name: str) -> bool:
    """Whether it is only there for `__init__` to pick from, through a method of its own."""
    source = initializer.scope.source
    methods = initializer.owner.scope.cells.values() if initializer.owner else ()
    users = {
        each.syntax.name for each in methods if isinstance(each, Function) and name in source.mentions(each.syntax)
    }
    return {"__init__"} < users <= constructor_methods(m, module)


def _layer_under_an_unknown_key(m: Machine, initializer: Function, name: str) -> Site | None:
    """A dict doesn't keep such an entry, so it is found where it is written."""
    for node in initializer.syntax.walk():
        match node:
            case tree.Assign([tree.Attribute(_, held)], _, tree.Comprehension("dict", [_, layer])) | tree.Assign(
                [tree.Subscript(tree.Attribute(_, held))], _, tree.Expr() as layer
            ) if held == name and m.external_calls.get(layer, "").removeprefix("torch.nn.") in tables.WEIGHTED_LAYERS:
                return initializer.site.at(layer)
    return None


def _items(m: Machine, container: Container) -> list[Value]:
    return list(container.entries.values() if isinstance(container, Dict) else container.elements(m).items)


def _trainable(m: Machine, items: list[Value], depth: int) -> Iterator[Module | Tensor]:
    for value in (each for item in items for each in options(item)):
        if isinstance(value, Module) and value.is_unmodified:
            has_weights = (each.value.has_weights for each in value.members(m) if isinstance(each.value, Module))
            yield from [value] if any(has_weights) and value.cells.get(State.GRADIENT) is not UNKNOWN else ()
        elif isinstance(value, Tensor) and value.operation and value.operation.name == "Parameter":
            yield value
        elif isinstance(value, Container) and depth:
            yield from _trainable(m, _items(m, value), depth - 1)


def _missing(m: Machine, module: Module, name: str) -> None:
    if (
        name not in _EXPECTED_ELSEWHERE
        or not module.is_unmodified
        or name in module.cells
        or not is_fully_seen(m, module)
    ):
        return
    sources = {m.source, *(cls.scope.source for cls in (module.cls.ancestry(m) if module.cls else ()))}
    own = any(name in cls.scope.source.mentions(cls.syntax) for cls in (module.cls.ancestry(m) if module.cls else ()))
    stores = [store for source in sources for store in source.module.attribute_stores.get(name, ())]
    if (site := m.reading(name)) and not any(own or not store.is_on_self for store in stores):
        was_found = module.unseen.answers.get(("has attribute", name), NEVER)
        m.emit(AttributeMissing(m.scene(site), name, module.site, -was_found))


@module_method("register_forward_hook", "register_forward_pre_hook")
def _hook(m: Machine, module: Module, name: str, call: Call) -> Value:
    if is_discarded(*call.site):  # else its handle may remove it
        m.write(module, State.HOOKED, _Hook(call.site))
    return UNKNOWN


def _called_directly(m: Machine, module: Module, call: Call) -> None:
    match call.site.node, m.narrow(module.cell(State.HOOKED)):
        case tree.Call(tree.Attribute(_, "forward")), _Hook(site) if call.is_written:
            m.emit(HooksSkipped(m.scene(call.site), site))


ON_ASSIGNMENT.append(_assigned)
ON_INITIALIZED.append(_initialized)
ON_MISSING.append(_missing)
ON_DIRECT_CALL.append(_called_directly)

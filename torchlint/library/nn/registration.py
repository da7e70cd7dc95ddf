"""What a module's `__init__` holds without registering it, so that no move or optimizer reaches it."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value, options
from torchlint.flow.values.classes import Class
from torchlint.flow.values.containers import Container, Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.functions import Function
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State
from torchlint.library.facts.unseen_code import chooses_devices, makes_weights
from torchlint.library.nn.modules import Module, Unregistered
from torchlint.library.tensor.tensors import Tensor
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code

_LIGHTNING_STEPS = ("training_step", "validation_step", "test_step")


def unregistered_members(m: Machine, module: Module, initializer: Function) -> Iterator[Unregistered]:
    source = initializer.scope.source
    code = initializer.code
    held = [(name, each) for name, value in module.cells.items() if isinstance(name, str) for each in options(value)]
    containers = [(name, each) for name, each in held if isinstance(each, Container) and name in module.assigned_at]
    lists_others = any(
        not code._replace(node=each.func).accesses_own("parameters") for each in code.calls_of("parameters")
    )
    if not containers or lists_others or _may_register_unseen(m, module, code):
        return
    registered = {member.value for member in module.members(m)}
    for name, container in containers:
        if _goes_into_a_container(code, name):
            continue
        items = _items(m, container)
        is_untouched = not _is_handed_on(source, initializer.syntax, name)
        loose = [
            each
            for each in _trainable(m, items, 2, is_untouched)
            if each not in registered and each.serial > module.serial
        ]
        loose = [each for each in loose if State.OPTIMIZER not in each.cells]
        if m.code(source).refers_to("torch.autograd.grad") or (module.cls and module.cls.find(m, "zero_grad")):
            # It looks after such parameters by hand.
            loose = [each for each in loose if isinstance(each, Module)]
        if (
            isinstance(container, Dict)
            and code.calls("values")
            and code.refers_to("torch.nn.ModuleList", "torch.nn.Sequential")
        ):
            continue  # its values are registered together
        if isinstance(container, Dict) and _is_only_picked_from(m, module, initializer, name):
            continue
        unkeyed = _layer_under_an_unknown_key(m, initializer, name) if isinstance(container, Dict) else None
        if unkeyed and is_untouched and not loose and not code.refers_to("torch.nn.ModuleDict"):
            yield Unregistered(name, container.kind, unkeyed, True, ())
        is_hidden_on_purpose = isinstance(container, Seq) and container.elements(m).exact and len(items) == 1
        if loose and not is_hidden_on_purpose:
            first = loose[0].site if isinstance(loose[0], Module) else module.assigned_at[name]
            only_layers = all(isinstance(each, Module) for item in items for each in options(item))
            registered.update(loose)  # they are listed once
            yield Unregistered(name, container.kind, first, only_layers, loose)


def _may_register_unseen(m: Machine, module: Module, initializer: Code) -> bool:
    """One parameter at a time, through a method kept in a variable, or by looking through its own attributes."""
    has_an_alias = initializer.accesses("add_module") and not initializer.calls("add_module")
    if has_an_alias or initializer.calls("register_parameter") or module.cls is None:
        return True
    methods = (module.cls.find(m, each) for each in constructor_methods(m, module))
    building = (each.code for each in methods if isinstance(each, Function))
    looks_through = any(each.refers_to("builtins.vars") and each.calls("add_module") for each in building)
    return looks_through or module.cls.find(m, "__setattr__") is not None


def _goes_into_a_container(initializer: Code, name: str) -> bool:
    """By way of `itertools`, whose results aren't followed."""
    source = initializer.source
    uses = (use for each in ("ModuleList", "Sequential") for use in initializer.references(f"torch.nn.{each}"))
    given = (each.value for use in uses for each in getattr(source.parents[use], "arguments", ()))
    calls = (each for each in given if isinstance(each, tree.Call) and Code(source, each.func).refers_to("itertools"))
    inner = (each.value for call in calls for each in call.arguments)
    return any(isinstance(each, tree.Attribute) and each.name == name for each in inner)


def _is_only_picked_from(m: Machine, module: Module, initializer: Function, name: str) -> bool:
    """Whether it is only there for `__init__` to pick from, through a method of its own."""
    methods = initializer.owner.scope.cells.values() if initializer.owner else ()
    users = {each.syntax.name for each in methods if isinstance(each, Function) and each.code.accesses_own(name)}
    return {"__init__"} < users <= constructor_methods(m, module)


def _layer_under_an_unknown_key(m: Machine, initializer: Function, name: str) -> Site | None:
    """A dict doesn't keep such an entry, so it is found where it is written."""
    for node in initializer.syntax.walk():
        match node:
            case tree.Assign([tree.Attribute(_, held)], _, tree.Comprehension("dict", [_, layer])) | tree.Assign(
                [tree.Subscript(tree.Attribute(_, held))], _, tree.Expr() as layer
            ) if held == name and spec_of(m.external_calls.get(layer, "")).layer == "weighted":
                return initializer.site.at(layer)
    return None


def _items(m: Machine, container: Container) -> list[Value]:
    return list(container.entries.values() if isinstance(container, Dict) else container.elements(m).items)


def _trainable(m: Machine, items: list[Value], depth: int, is_untouched: bool) -> Iterator[Module | Tensor]:
    """With `is_untouched`, it doesn't matter that the analysis has lost track of a layer."""
    for value in (each for item in items for each in options(item)):
        if isinstance(value, Module) and value.cls and value.is_unbuilt:
            yield from [value] if any(map(makes_weights, value.cls.code(m))) else ()
        elif isinstance(value, Module) and (value.is_unmodified or is_untouched):
            modules = (each.value for each in value.members(m) if isinstance(each.value, Module))
            has_weights = (each.has_weights or each.holds_a_parameter for each in modules)
            yield from (
                [value] if any(has_weights) and (is_untouched or value.cells.get(State.GRADIENT) is not UNKNOWN) else ()
            )
        elif isinstance(value, Tensor) and value.operation and value.operation.name == "Parameter":
            yield value
        elif isinstance(value, Container) and depth:
            yield from _trainable(m, _items(m, value), depth - 1, is_untouched)


@per_source
def _is_handed_on(source: Source, initializer: tree.Node, name: str) -> bool:
    """Whether `__init__` may freeze or move what is in an attribute, or gives that to other code."""
    code = Code(source, initializer)
    if code.accesses("requires_grad", "requires_grad_", "eval") or chooses_devices(code):
        return True
    if any(each.refers_to("builtins.setattr") or each.calls("add_module") for each in code.with_its_callees()):
        return True
    arguments = (each.value for each in initializer.walk() if isinstance(each, tree.Argument))
    return any(isinstance(each, tree.Attribute) and each.name == name for each in arguments)


def constructor_methods(m: Machine, module: Module) -> set[str]:
    """The methods that `__init__` reaches, which run before anybody can move the module."""
    assert module.cls is not None
    reached, pending = set(), ["__init__"]
    for name in pending:
        if name not in reached and isinstance(method := module.cls.find(m, name), Function):
            reached.add(name)
            used = _attribute_names(*method.site)
            pending += (each for each in used if module.cls.find(m, each) and method.code.accesses_own(each))
    return {name for name in reached if not takes_a_batch(module.cls, name)}


@per_source
def _attribute_names(source: Source, function: tree.Node) -> list[str]:
    return sorted({each.name for each in function.walk() if type(each) is tree.Attribute})


def takes_a_batch(cls: Class | None, method: str) -> bool:
    """Whether a library calls this method of a module with a model's input."""
    if method not in _LIGHTNING_STEPS or cls is None:
        return method == "forward"
    return cls.has_unknown_base or not all(base.startswith("torch.nn.") for base in cls.external_bases)

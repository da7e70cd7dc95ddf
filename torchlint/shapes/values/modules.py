"""Modules: the project's own, torch's layers, and containers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, auto

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, NONE, TRUE, UNKNOWN, Const, Elements, Value, certainty, options
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.functions import BoundMethod, Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.shapes.knowledge import knowledge
from torchlint.shapes.shape import Shape
from torchlint.shapes.values.applying import Operation, apply, check_constructor, rule_of
from torchlint.shapes.values.methods import Tensor
from torchlint.shapes.values.tensors import Case, Step
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import attributes_named

_OF_A_TENSOR = ("grad", "requires_grad")


class _Cell(Enum):
    ALTERED = auto()  # something has changed its layers in a way that wasn't followed


class Module(Instance):
    __slots__ = ("site", "was_used")

    def __init__(self, m: Machine, cls: Class | None, site: Site) -> None:
        super().__init__(m, cls)
        self.site = site
        self.was_used = False

    @property
    def is_altered(self) -> bool:
        return _Cell.ALTERED in self.cells

    def parts(self) -> Iterable[Value]:
        return ()  # code that gets a model seldom changes its sizes, and `alter` is for the code that may

    def named_children(self, m: Machine) -> Iterator[tuple[str, Value]]:
        return ((name, value) for name, value in self.cells.items() if isinstance(name, str))

    def descendants(self, m: Machine) -> list[Module]:
        found = {self: None}
        for module in (pending := [self]):
            for child in (each for _, value in module.named_children(m) for each in options(value)):
                if isinstance(child, Module) and child not in found:
                    found[child] = None
                    pending.append(child)
        return pending

    def alter(self, m: Machine) -> None:
        for each in self.descendants(m):
            m.overwrite(each, _Cell.ALTERED, TRUE)

    def is_instance(self, m: Machine, name: str) -> Guard:
        if name in ("torch.nn.Module", "torch.Tensor") or name.startswith("builtins."):
            return certainty(name == "torch.nn.Module")
        return super().is_instance(m, name)

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        return Part(self) if name in ("_modules", "_parameters") else super().inherited_attribute(m, name)

    def attribute(self, m: Machine, name: str) -> Value:
        return UNKNOWN if self.is_altered else super().attribute(m, name)

    def call(self, m: Machine, call: Call) -> Value:
        self.was_used = True
        if self.is_altered:
            return UNKNOWN
        calls = knowledge(m).module_calls
        # Each layer that a setting may pick is held to fit, but not within a branch: the two may exclude each other.
        way_here = m.conditions[0]
        calls.append(m.path if m.importer.in_entry_points and way_here == ALWAYS else way_here)
        try:
            return super().call(m, call)
        finally:
            calls.pop()

    def forward(self, m: Machine, call: Call) -> Value:
        return UNKNOWN

    def build(self, m: Machine, call: Call) -> None:
        """The `__init__` of its class in the library."""

    def inherited_method(self, m: Machine, name: str, call: Call) -> Value:
        if name == "__call__":
            return self.call_method(m, "forward", call)
        if name == "forward":
            return self.forward(m, call)
        if name == "__init__":
            self.build(m, call)
            return NONE
        return self._method(m, spec_of(f"torch.nn.Module.{name}").sizes, call)

    def _method(self, m: Machine, kind: tuple[str, ...], call: Call) -> Value:
        match kind:
            case ("itself",):
                return self
            case ("registration",):
                key, value = m.constant(call.argument(0, "name")), call.argument(1, "tensor", UNKNOWN)
                self.register(m, key if isinstance(key, str) else None, m.identified(value))
            case ("parts",):
                return Seq(m, "iterator", [Part(self)], exact=False)
            case ("named_parts",):
                return Seq(m, "iterator", [Seq(m, "tuple", [UNKNOWN, Part(self)])], exact=False)
            case ("part",):
                return Part(self)
            case ("hook",):
                self.alter(m)
                Symbol().call_method(m, "register", call)  # it is for unseen code to call
            case ("visit",):
                if any(may_alter(each) for each in options(call.argument(0, "fn", UNKNOWN))):
                    self.alter(m)
                return self
            case (model,) if found := knowledge(m).registry.method_families.get(model):
                return found(m, self, model, call)
        return UNKNOWN

    def register(self, m: Machine, name: str | None, value: Value) -> None:
        if name is not None:
            self.set_attribute(m, name, value)


def _may_change_sizes(name: str, value: Value) -> bool:
    return name not in _OF_A_TENSOR and not (isinstance(value, Const) and isinstance(value.value, bool | float))


def may_alter(function: Value) -> bool:
    """Whether a function that isn't followed may replace layers, or change their settings."""
    function = function.function if isinstance(function, BoundMethod) else function
    return isinstance(function, Function) and bool(assigned_attributes(*function.site))


@per_source
def assigned_attributes(source: Source, function: tree.Node) -> list[tree.Node]:
    found: list[tree.Node] = []
    for node in function.walk():
        match node:
            case tree.Assign([tree.Attribute(_, name) as target, *_], _, value):
                given = Const(value.value) if isinstance(value, tree.Constant) else UNKNOWN
                found += [target] * _may_change_sizes(name, given)
            case tree.Call(tree.Name("setattr")) | tree.Assign([tree.Subscript(tree.Attribute(_, "_modules"))]):
                found.append(node)
            case tree.Call(tree.Attribute(_, name)) if spec_of(f"torch.nn.Module.{name}").sizes in (
                ("hook",),
                ("registration",),
            ):
                found.append(node)
    return found


class Part(Symbol):
    """Any of a module's layers or parameters, or an attribute of one."""

    __slots__ = ("owner",)

    def __init__(self, owner: Module) -> None:
        super().__init__()
        self.owner = owner

    def attribute(self, m: Machine, name: str) -> Value:
        return Part(self.owner)

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        return Part(self.owner)

    def elements(self, m: Machine) -> Elements:
        return Elements([Part(self.owner)], exact=False)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if _may_change_sizes(name, value):
            self.owner.alter(m)

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        if any(isinstance(each, Module | Symbol) for each in options(value)):
            self.owner.alter(m)

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        kind = spec_of(f"torch.nn.Module.{name}").sizes
        if kind == ("registration",):
            self.owner.alter(m)
        is_shared = kind in (("parts",), ("named_parts",), ("part",), ("hook",), ("visit",))
        found = self.owner.inherited_method(m, name, call) if is_shared else UNKNOWN
        return UNKNOWN if found is self.owner else found


class _Weight(Tensor):
    __slots__ = ("layer",)

    layer: Layer

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        super().set_attribute(m, name, value)
        if name == "data":
            self.layer.alter(m)


class Layer(Module):
    """One that has a shape rule."""

    __slots__ = ("built_by", "spec", "weight")

    def __init__(self, m: Machine, cls: Class | None, spec: Spec, site: Site) -> None:
        super().__init__(m, cls, site)
        self.spec = spec
        self.built_by: Call | None = None
        self.weight: Shape | None = None

    @property
    def name(self) -> str:
        return f"`{self.spec.short_name}`"

    def build(self, m: Machine, call: Call) -> None:
        self.built_by = call
        if (rule := rule_of(self.spec)) and rule.builds_a_layer:
            self.weight = check_constructor(m, rule, self.name, call)

    def is_instance(self, m: Machine, name: str) -> Guard:
        if name == self.spec.name:
            return ALWAYS
        return (
            NEVER
            if rule_of(spec_of(name)) and not self.cls and "Lazy" not in self.spec.name
            else super().is_instance(m, name)
        )

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        rule, call = rule_of(self.spec), self.built_by
        if name == "weight" and self.weight:
            weight = _Weight([Case(self.weight)], Step(self.site, "this layer's weight", [self.weight], None))
            weight.layer = self
            return weight
        if rule and call and rule.builds_a_layer and rule.function.__annotations__.get(name) == "Size":
            given = call.argument(rule.position_of(name), name)
            return UNKNOWN if ABSENT in options(given) else given
        return super().inherited_attribute(m, name)

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        rule = rule_of(self.spec)
        is_its_own = name in ("weight", "forward", "__class__") or bool(rule and name in rule.function.__annotations__)
        if not self.cls and rule:  # then any layer is one of its parts, and a loss has its options as attributes
            is_its_own |= isinstance(value, Module) or not rule.builds_a_layer
        if is_its_own and name != "bias" and self.built_by:
            self.alter(m)
        super().set_attribute(m, name, value)

    def forward(self, m: Machine, call: Call) -> Value:
        rule = rule_of(self.spec)
        if rule is None or self.built_by is None or (self.cls and _may_override_a_step(m, self.cls)):
            return UNKNOWN
        return apply(m, Operation(rule, self.name, call, Tensor, self.built_by))


def _may_override_a_step(m: Machine, cls: Class) -> bool:
    """A private method that its own code never calls is for the library's `forward` to call."""
    methods = (each for base in cls.ancestry(m) for each in base.scope.cells.values() if isinstance(each, Function))
    return any(
        all(each.syntax in each.site.source.ancestors(use) for use in attributes_named(each.site.source, name))
        for each in methods
        if (name := each.syntax.name).startswith("_") and not name.startswith("__")
    )

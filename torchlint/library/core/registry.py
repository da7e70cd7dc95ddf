"""Which Python code stands for each function, method and class, and who is told of each general event."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Value
from torchlint.flow.values.classes import Class, Instance
from torchlint.library.core.schema import Spec, SpecError
from torchlint.library.core.specs import is_named_with_a_model, spec_of

E = TypeVar("E")

Model = Callable[[Machine, Call], Value]
FamilyModel = Callable[[Machine, Spec, Call], Value]
Method = Callable[[Machine, Any, str, Call], Value]
InstanceMaker = Callable[[Machine, Class | None, Spec, Site], Instance]
Subscriber = Callable[[Machine, Any], None]


class RegisteredTwice(Exception):
    pass


class Registry:
    def __init__(self) -> None:
        self._functions: dict[str, Model] = {}
        self._families: dict[str, FamilyModel] = {}
        self._methods: dict[str, Method] = {}
        self.method_families: dict[str, Method] = {}
        self._instances: dict[str, InstanceMaker] = {}
        self._subscribers: list[tuple[type, Subscriber, Callable[[str], bool]]] = []
        self._interested: dict[tuple[type, str], list[Subscriber]] = {}

    def function(self, model: Model, *names: str) -> None:
        """What calling the functions or classes with these dotted names does."""
        for name in names:
            _claim(self._functions, _unless_in_a_spec(name), model)

    def family(self, model: FamilyModel, family: str) -> None:
        """What calling a function does whose spec has this `model`, or `returns` this."""
        _claim(self._families, family, model)

    def method(self, model: Method, owner: str, *names: str) -> None:
        for name in names:
            _claim(self._methods, _unless_in_a_spec(f"{owner}.{name}"), model)

    def method_family(self, model: Method, family: str) -> None:
        _claim(self.method_families, family, model)

    def instance(self, maker: InstanceMaker, kind: str) -> None:
        """What stands for an object, before its `__init__`, whose class or base has this `instance` in its spec."""
        _claim(self._instances, kind, maker)

    def on(
        self,
        event: type[E],
        subscriber: Callable[[Machine, E], None],
        *names: str,
        where: Callable[[Spec], object] | None = None,
    ) -> None:
        """Subscribes to the events with one of these names, or `where` the name's spec passes a test, or to all."""
        if any(kind is event and each is subscriber for kind, each, _ in self._subscribers):
            raise RegisteredTwice(f"{subscriber.__qualname__} is told of {event.__name__} already")

        def is_wanted(name: str) -> bool:
            return name in names or bool(where(spec_of(name)) if where else not names)

        self._subscribers.append((event, subscriber, is_wanted))
        self._interested.clear()

    def subscribers(self, event: type, name: str) -> list[Subscriber]:
        """In the order in which they subscribed."""
        found = self._interested.get((event, name))
        if found is None:
            found = [each for kind, each, is_wanted in self._subscribers if kind is event and is_wanted(name)]
            self._interested[event, name] = found
        return found

    def model_of(self, spec: Spec) -> Model | None:
        family = spec.model or spec.returns
        if spec.name in self._functions or family is None:
            return self._functions.get(spec.name)
        if family not in self._families:
            raise SpecError(f"`{spec.name}` has the model {family!r}, which isn't registered")
        return lambda m, call: self._families[family](m, spec, call)

    def method_of(self, spec: Spec) -> Method | None:
        return self._methods.get(spec.name) or self.method_families.get(spec.model or "")

    def instance_of(self, spec: Spec) -> InstanceMaker | None:
        return self._instances[spec.instance] if spec.instance else None

    def modelled_functions(self) -> Collection[str]:
        return self._functions.keys()

    def modelled_names(self) -> Collection[str]:
        return [*self._functions, *self._methods]

    def families(self) -> Collection[str]:
        return self._families.keys()


def _unless_in_a_spec(name: str) -> str:
    if is_named_with_a_model(name):
        raise RegisteredTwice(f"`{name}` has a model in its spec already")
    return name


def _claim(table: dict[str, Any], name: str, model: object) -> None:
    if name in table:
        raise RegisteredTwice(f"`{name}` has a model already")
    table[name] = model

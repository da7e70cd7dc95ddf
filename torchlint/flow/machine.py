"""The interpreter's state, and the operations that every part of it shares."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Scene, Site
from torchlint.flow.heap import Heap
from torchlint.flow.library import Library
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.scopes import Deferred, Frame, Scope
from torchlint.flow.values import UNKNOWN, Choice, Const, Symbol, Value
from torchlint.source import tree
from torchlint.source.parsing import Source

if TYPE_CHECKING:
    from torchlint.flow.classes import Class
    from torchlint.flow.functions import Function
    from torchlint.flow.imports import Importer

DETACHED_STEPS = 400


class Machine(Heap):
    """Analyzes one file, `source`, with whatever it imports."""

    def __init__(
        self,
        source: Source,
        library: Library,
        importer: Importer,
        expressions: Mapping[type, Callable[[Machine, Any], Value]],
        statements: Mapping[type, Callable[[Machine, Any], None]],
    ) -> None:
        super().__init__()
        self.source = source
        self.library = library
        self.importer = importer
        self._expressions = expressions
        self._statements = statements
        self.frame = Frame(Scope(source, None, ALWAYS), 0)
        self.callers: list[Frame] = []
        self.steps = 0
        self.loop_depth = 0
        self.handlers: tuple[Site, ...] = ()
        self.events: list[Event] = []
        self.definitions: list[Function | Class] = []  # made in `source`, and so entry points
        self.visited: set[tree.Stmt] = set()  # the first statement of each branch that ran
        self.project_calls: set[tree.Node] = set()  # calls that reached a function of the project
        self.in_dead_code = False
        self._externals: dict[str, Symbol] = {}

    def evaluate(self, node: tree.Expr) -> Value:
        self.steps += 1
        return self._expressions[type(node)](self, node)

    def execute(self, body: Sequence[tree.Stmt]) -> None:
        for statement in body:
            if self.path == NEVER:
                return
            self._statements[type(statement)](self, statement)

    def site(self, node: tree.Node) -> Site:
        return Site(self.frame.scope.source, node)

    def scene(self, site: Site) -> Scene:
        callers = tuple(frame.caller for frame in (*self.callers, self.frame) if frame.caller)
        return Scene(site, callers, self.logic, self.path, self.alive, self.handlers, self.in_dead_code)

    def emit(self, event: Event) -> None:
        if self.path != NEVER:
            self.events.append(event)

    def abort(self) -> None:
        """The current path ends in an exception."""
        self.alive = self.logic.both(self.alive, -self.path)
        self.path = NEVER

    @contextmanager
    def assuming(self, guard: Guard) -> Iterator[None]:
        """Narrows the path for a block that doesn't jump."""
        before, self.path = self.path, self.logic.both(self.path, guard)
        try:
            yield
        finally:
            self.path = before

    @contextmanager
    def detached(self, scope: Scope) -> Iterator[None]:
        """Runs code that really ran earlier, when its module was imported: on every path, for good, and unreported."""
        state = ("frame", "callers", "path", "alive", "journal", "events", "steps", "loop_depth", "in_dead_code")
        saved = {name: getattr(self, name) for name in state}
        self.frame, self.callers = Frame(scope, self.steps + DETACHED_STEPS), []
        self.path = self.alive = ALWAYS
        self.journal, self.events, self.loop_depth, self.in_dead_code = [], [], 0, False
        try:
            yield
        finally:
            vars(self).update(saved)

    def bind(self, name: str, value: Value) -> None:
        scope = self.frame.scope.redirected.get(name, self.frame.scope)
        # A name can't be read on a path where it is unbound, so its first value needs no guard.
        (self.write if name in scope.cells else self.overwrite)(scope, name, self.identified(value))

    def loaded(self, value: Value) -> Value:
        """The value of a name on the current path, with imports carried out."""
        if isinstance(value, Choice):
            value = self.narrow(value)
            if isinstance(value, Choice) and any(isinstance(each, Deferred) for _, each in value.alternatives):
                return self.replace(value, self.loaded)
        return self.narrow(value.load(self)) if isinstance(value, Deferred) else value

    def external_symbol(self, name: str) -> Symbol:
        if name not in self._externals:
            self._externals[name] = Symbol()
        return self._externals[name]

    def attribute(self, value: Value, name: str) -> Value:
        return self.narrow(self.each(value, lambda option: option.attribute(self, name)))

    def call(self, callee: Value, call: Call) -> Value:
        return self.each(callee, lambda option: option.call(self, call))

    def call_method(self, receiver: Value, name: str, call: Call) -> Value:
        return self.each(receiver, lambda option: option.call_method(self, name, call))

    def item(self, container: Value, key: Value, site: Site) -> Value:
        return self.narrow(self.each(container, lambda option: option.item(self, key, site)))

    def truth(self, value: Value) -> Guard:
        return self.when(value, lambda option: option.truth(self))

    def constant(self, value: Value) -> object:
        """The constant that the value is on the whole current path, else UNKNOWN."""
        value = self.narrow(value)
        return value.value if isinstance(value, Const) else UNKNOWN

    def reachable(self, roots: Sequence[Value]) -> list[Value]:
        seen: dict[int, Value] = {}
        pending = list(roots)
        while pending:
            value = pending.pop()
            if id(value) not in seen and not isinstance(value, Const):
                seen[id(value)] = value
                pending += value.parts()
        self.steps += len(seen) // 4
        return list(seen.values())

    def escape(self, *values: Value) -> None:
        """Hands values to code that can't be seen."""
        for value in self.reachable(values):
            value.forget(self)

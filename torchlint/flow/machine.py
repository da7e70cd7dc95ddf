"""The interpreter's state, and the operations that every part of it shares."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Scene, Site
from torchlint.flow.heap import Heap
from torchlint.flow.library import Library
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.scopes import Frame, Pass, Scope
from torchlint.flow.values.base import UNKNOWN, Choice, Const, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code

if TYPE_CHECKING:
    from torchlint.flow.imports.modules import Importer
    from torchlint.flow.values.classes import Class
    from torchlint.flow.values.functions import Function

DETACHED_STEPS = 400


class _Assumption:
    """A class, since a generator under `contextmanager` takes four times as long."""

    __slots__ = ("before", "guard", "heap")

    def __init__(self, heap: Heap, guard: Guard) -> None:
        self.heap, self.guard, self.before = heap, guard, heap.path

    def __enter__(self) -> None:
        self.heap.path = self.heap.logic.both(self.before, self.guard)

    def __exit__(self, *_: object) -> None:
        self.heap.path = self.before


class Machine(Heap):
    """Analyzes one file, `source`, with whatever it imports."""

    # What a file's entry points may spend in one function. A hundred factories that call one builder show nothing new.
    steps_in_a_callee = 2_500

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
        self.passes: tuple[Pass, ...] = ()  # of the loops that are running, in this frame and its callers
        self.unseen_calls = 0
        self.attribute_read: tree.Attribute | None = None  # the last one that was evaluated
        self.excluded: tuple[Guard, ...] = ()  # paths that ended in an exception
        self._raised = NEVER
        self.handlers: tuple[Site, ...] = ()
        self.events: list[Event] = []
        self.definitions: list[Function | Class] = []  # made in `source`, and so entry points
        self.visited: set[tree.Node] = set()  # the statements and calls that ran
        self.project_calls: set[tree.Node] = set()  # calls that reached a function of the project
        self.external_calls: dict[tree.Node, str] = {}  # and the dotted names that others reached
        self.skipped_calls: list[tuple[Function, tuple[tree.Node, ...]]] = []  # each with the calls that led to it
        self.in_dead_code = False
        self._escaping: frozenset[Value] = frozenset()
        self._externals: dict[str, Symbol] = {}
        self.constants: dict[tree.Constant, Const] = {}

    def evaluate(self, node: tree.Expr) -> Value:
        self.steps += 1
        return self._expressions[type(node)](self, node)

    def execute(self, body: Sequence[tree.Stmt]) -> None:
        for statement in body:
            if self.path == NEVER:
                return
            self.visited.add(statement)
            self.frame.statement = statement
            outer, self._raised = self._raised, NEVER
            self._statements[type(statement)](self, statement)
            raised, self._raised = self._raised, outer
            if raised != NEVER:
                ends_the_block, self.path = self.path == NEVER, self.logic.either(self.path, raised)
                if ends_the_block:
                    return

    @property
    def has_budget(self) -> bool:
        return self.work < self.frame.step_limit

    @property
    def work(self) -> int:
        """Steps taken so far. Work on guards counts too, since a few steps can cause much of it."""
        return self.steps + self.logic.operations // 2

    def code(self, source: Source, node: tree.Node | None = None) -> Code:
        """For questions about code that may not have run: by default, about the whole file."""
        return Code(source, node or source.module, self.importer.resolver)

    def site(self, node: tree.Node) -> Site:
        return tuple.__new__(Site, (self.frame.scope.source, node))  # twice as quick as calling the class

    @property
    def statement(self) -> Site:
        return self.site(self.frame.statement or self.frame.scope.source.module)

    def reading(self, name: str) -> Site | None:
        """Where the attribute that is being looked up is written, unless it is through `getattr`."""
        node, statement = self.attribute_read, self.statement.node
        return self.site(node) if node and node.name == name and statement.start <= node.start < statement.end else None

    def scene(self, site: Site) -> Scene:
        calls = tuple((frame.caller, frame.path) for frame in (*self.callers, self.frame) if frame.caller)
        callers, state = tuple(each for each, _ in calls), (self.excluded, self.handlers, self.in_dead_code)
        return Scene(site, callers, self.logic, self.path, *state, self.conditions, calls)

    def emit(self, event: Event) -> None:
        if self.path != NEVER:
            self.events.append(event)

    def abort(self) -> None:
        """The current path ends in an exception.

        It skips the rest of its block and then rejoins the others, marked as excluded: a path that stayed narrowed
        by every `assert` would make all later guards large.
        """
        if self.path != NEVER:
            self.excluded += (self.path,)
            self._raised, self.path = self.logic.either(self._raised, self.path), NEVER

    def has_only_raised(self, since: tuple[Guard, ...]) -> bool:
        """Whether all of the current path ended in an exception, since `excluded` was `since`."""
        return self.logic.implies(self.path, self.logic.any_of(*self.excluded[len(since) :][-3:]))

    def assuming(self, guard: Guard) -> AbstractContextManager[None]:
        """Narrows the path for a block that doesn't jump."""
        return _Assumption(self, guard)

    @contextmanager
    def detached(self, scope: Scope) -> Iterator[None]:
        """Runs code that really ran earlier, when its module was imported: on every path, for good, and unreported."""
        where = self.frame, self.callers, self.path, self.excluded, self.loop_depth, self.in_dead_code
        done = self.journal, self.events, self.steps, self.logic.operations
        self.frame, self.callers = Frame(scope, self.work + DETACHED_STEPS), []
        self.path, self.excluded = ALWAYS, ()
        self.journal, self.events, self.loop_depth, self.in_dead_code = [], [], 0, False
        try:
            yield
        finally:
            self.frame, self.callers, self.path, self.excluded, self.loop_depth, self.in_dead_code = where
            self.journal, self.events, self.steps, self.logic.operations = done

    def bind(self, name: str, value: Value) -> None:
        scope = self.frame.scope
        if scope.redirected:
            scope = scope.redirected.get(name, scope)
        # A name can't be read on a path where it is unbound, so its value needs no guard against those paths.
        bound = scope.bound_on.get(name, ALWAYS) if name in scope.cells else NEVER
        is_whole = bound != ALWAYS and self.path != NEVER and (bound == NEVER or self.logic.implies(bound, self.path))
        if is_whole or bound == NEVER:
            self.overwrite(scope, name, self.identified(value))
        else:
            self.write(scope, name, self.identified(value))
        if bound != ALWAYS:
            scope.bound_on[name] = self.path if is_whole else ALWAYS

    def loaded(self, value: Value) -> Value:
        """The value of a name on the current path, with imports carried out."""
        if type(value) is Choice:
            value = self.narrow(value)
            if type(value) is Choice:
                for _, each in value.alternatives:
                    if each.is_deferred:
                        return self.replace(value, self.loaded)
        return self.narrow(value.load(self)) if value.is_deferred else value

    def external_symbol(self, name: str) -> Symbol:
        if name not in self._externals:
            self._externals[name] = Symbol()
        return self._externals[name]

    def attribute(self, value: Value, name: str) -> Value:
        if type(value) is not Choice:
            return self.narrow(value.attribute(self, name))
        return self.narrow(self.each(value, lambda option: option.attribute(self, name)))

    def call(self, callee: Value, call: Call) -> Value:
        if type(callee) is not Choice:
            return callee.call(self, call)
        return self.each(callee, lambda option: option.call(self, call))

    def call_method(self, receiver: Value, name: str, call: Call) -> Value:
        return self.each(receiver, lambda option: option.call_method(self, name, call))

    def item(self, container: Value, key: Value, site: Site) -> Value:
        return self.narrow(self.each(container, lambda option: option.item(self, key, site)))

    def truth(self, value: Value) -> Guard:
        return self.when(value, lambda option: option.truth(self)) if type(value) is Choice else value.truth(self)

    def constant(self, value: Value) -> object:
        """The constant that the value is on the whole current path, else UNKNOWN."""
        value = self.narrow(value)
        return value.value if isinstance(value, Const) else UNKNOWN

    def reachable(self, roots: Sequence[Value]) -> list[Value]:
        seen: dict[Value, None] = {}
        pending = list(roots)
        while pending:
            value = pending.pop()
            if type(value) is not Const and value not in seen:
                seen[value] = None
                pending += value.parts()
        self.steps += len(seen) // 4
        return list(seen)

    def escape(self, *values: Value) -> None:
        found, outer = self.reachable(values), self._escaping
        if not found:
            return
        if outer:
            found = [value for value in found if value not in outer]
        self._escaping = outer.union(found)
        try:
            for value in found:
                value.forget(self)
        finally:
            self._escaping = outer

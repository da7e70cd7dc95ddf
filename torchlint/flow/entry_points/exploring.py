"""Runs a file: its top level as `__main__`, then every function and method as an entry point of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial

from torchlint.flow.arguments import Call
from torchlint.flow.entry_points.attributes import forget_unsettled_attributes, lazily_set_attributes
from torchlint.flow.entry_points.parameters import unknown_arguments
from torchlint.flow.events import Analysis, Event, Site
from torchlint.flow.execution.dead_code import read_dead_code
from torchlint.flow.execution.expressions import EVALUATORS
from torchlint.flow.execution.statements import EXECUTORS
from torchlint.flow.imports.modules import Importer, forget_data, forget_rebound_globals
from torchlint.flow.imports.resolution import Resolver
from torchlint.flow.library import Library
from torchlint.flow.logic import ALWAYS, NEVER, Guard, TooComplex
from torchlint.flow.machine import Machine
from torchlint.flow.scopes import Scope
from torchlint.flow.values.base import UNKNOWN, Const, Obj, Value, options, serials
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Container
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import bindings, bindings_by_name

TOP_LEVEL_STEPS = 60_000
ENTRY_STEPS = 3_000
LOGIC_OPERATIONS = 100_000


@dataclass
class _Run:
    """One run of an entry point, whose writes to older objects were taken back."""

    function: Function
    instance: Instance | None
    events: list[Event] = field(default_factory=list)
    changed: list[tuple[Obj, Hashable]] = field(default_factory=list)


Watcher = Callable[[Machine, tree.Expr, Value], None]


def explore(source: Source, library: Library, resolver: Resolver, watcher: Watcher | None = None) -> Analysis:
    """A `watcher` is shown each expression's value, every time that it is evaluated."""

    def watched(m: Machine, node: tree.Expr) -> Value:
        value = EVALUATORS[type(node)](m, node)
        if watcher:
            watcher(m, node, value)
        return value

    evaluators = dict.fromkeys(EVALUATORS, watched) if watcher else EVALUATORS
    m = Machine(source, library, Importer(resolver), evaluators, EXECUTORS)
    _Explorer(m).explore()
    imported = [each.source for each in m.importer.scopes]
    return Analysis(m.events, m.project_calls, m.external_calls, imported, m.skipped_calls, resolver)


class _Explorer:
    def __init__(self, m: Machine) -> None:
        self.m = m
        self.top = m.frame
        self.explored: set[tree.Stmt] = set()
        self.assumed_until = 0  # the journal's length once the library had set up the last entry point

    def explore(self) -> None:
        m, scope = self.m, self.top.scope
        self._top_level()
        m.importer.in_entry_points = True
        for each in (scope, *m.importer.scopes):
            forget_rebound_globals(m, each)
        definitions, m.definitions = m.definitions, []
        # What the top level has called saw the globals as they were then, not as they are now.
        called = [each for each in definitions if _was_called(each)]
        forget_data(m, scope, _rebound_after_a_definition(m.source.module))
        self._group([each for each in definitions if each not in called])
        forget_data(m, scope, _may_have_changed(m.source, scope))
        self._group(called)

    def _top_level(self) -> None:
        m = self.m
        self.top.scope.cells["__name__"] = Const("__main__")
        for statement in m.source.module.body:
            self.top.step_limit = m.work + max(ENTRY_STEPS, (TOP_LEVEL_STEPS - m.work) // 2)
            self._limited(partial(m.execute, [statement]))
        self._limited(partial(m.library.entry_points.end, m, []))
        self._limited(partial(read_dead_code, m, self.top.scope, m.source.module.body))
        m.journal.clear()

    def _limited(self, action: Callable[[], object]) -> None:
        """Gives up on code whose conditions outgrow their allowance, and keeps what was found until then."""
        m = self.m
        state, excluded = (m.frame, m.frame.scope, m.handlers, m.path), m.excluded
        m.logic.allow(LOGIC_OPERATIONS)
        try:
            action()
        except TooComplex:
            m.frame, m.frame.scope, m.handlers, m.path = state
            m.loop_depth, m.passes = 0, ()
            forget_data(m, m.frame.scope)
        finally:
            m.logic.allow(None)
        if m.path in m.excluded[len(excluded) :]:  # `sys.exit(main())`, or a notebook cell that raises
            m.excluded = tuple(guard for guard in m.excluded if guard != m.path)

    def _group(self, definitions: Sequence[Function | Class]) -> None:
        fresh = [each for each in definitions if each.syntax not in self.explored]
        self.explored.update(each.syntax for each in fresh)
        self._together([self._run(each, None) for each in fresh if isinstance(each, Function)])
        for cls in fresh:
            if isinstance(cls, Class):
                self._class(cls)

    def _together(self, runs: Sequence[_Run]) -> None:
        """Entry points that share objects may be called in any order, so each runs without what the others change."""
        m = self.m
        for run in runs:
            others = runs if any(event.rests_on_state for event in run.events) else ()
            changed = [change for other in others if other is not run for change in other.changed]
            if changed:
                mark = len(m.journal)
                for owner, key in dict.fromkeys(changed):
                    if isinstance(key, Enum) or isinstance(owner, Container | Symbol):
                        owner.forget(m)
                        if isinstance(owner, Container | Symbol) and not isinstance(key, Enum):
                            m.overwrite(owner, key, Symbol())
                    elif isinstance(owner, Scope) and owner.is_class:
                        m.overwrite(owner, key, Symbol())
                dead_code = [each for each in run.events if each.scene.is_dead_code]  # it is read only once
                run = self._run(run.function, run.instance)
                run.events += dead_code
                m.undo(mark)
            m.events += run.events

    def _class(self, cls: Class) -> None:
        m = self.m
        methods = [each for each in cls.scope.cells.values() if isinstance(each, Function) and each.owner is cls]
        if not methods:
            return
        mark, state = len(m.journal), (m.path, m.excluded)
        instance = self._construct(cls)
        may_be_a_mixin = not cls.find(m, "__init__") and not cls.inherits_unseen_code(m)
        lazy = {} if may_be_a_mixin else lazily_set_attributes(m, instance)
        forget_unsettled_attributes(m, instance)
        m.library.entry_points.release(m, instance)
        methods.sort(key=lambda method: method.syntax not in lazy)
        others = [method for method in methods if method.syntax.name != "__init__"]
        self._together([self._run(method, instance, lazy.get(method.syntax, ())) for method in others])
        m.undo(mark)
        m.path, m.excluded = state

    def _construct(self, cls: Class) -> Instance:
        m = self.m
        site = Site(m.source, cls.syntax)
        instance = m.library.calls.instantiate(m, cls, Call(site, unseen_keywords=[UNKNOWN]))
        initializer = cls.find(m, "__init__")
        events, mark = len(m.events), len(m.definitions)
        if isinstance(initializer, Function):
            self._limited(lambda: self._enter(initializer, instance))
            if initializer.owner is not cls:
                del m.events[events:]  # they belong to the class that defines it
        self._nested(mark)
        return instance

    def _run(self, function: Function, instance: Instance | None, provides: Sequence[str] = ()) -> _Run:
        """`provides` names the attributes that only this method sets. They stay, for the methods that use them."""
        m = self.m
        run = _Run(function, instance)
        mark, serial, definitions = len(m.journal), next(serials), len(m.definitions)
        outer, m.events = (m.events, m.path, m.excluded), run.events
        self._limited(lambda: self._enter(function, instance))
        started = self.assumed_until
        provided = {name: instance.cell(name) for name in provides if instance}
        m.path, m.excluded = outer[1:]
        self._nested(definitions)
        run.changed = [
            (owner, key) for owner, key, _ in m.journal[started:] if owner.age < serial and owner is not m.library.state
        ]
        m.undo(mark, older_than=serial if provides else math.inf)
        m.events = outer[0]
        for name, value in provided.items():
            assert instance is not None
            m.overwrite(instance, name, m.replace(value, lambda each: each if isinstance(each, Instance) else Symbol()))
        if provided and instance:  # its holder has the chance to move what was just made
            m.library.entry_points.release(m, instance)
        return run

    def _enter(self, function: Function, instance: Instance | None) -> None:
        m = self.m
        m.path = _narrowed(m, function.path)
        m.library.entry_points.begin(m, function, instance)
        self.assumed_until = len(m.journal)
        if m.path == NEVER:  # the library knows that Python never runs it
            return
        scope = function.new_scope(m, unknown_arguments(m, function, instance))
        result = function.run(m, scope, None, ENTRY_STEPS)
        if instance and function.syntax.name == "__init__":
            m.library.calls.initialized(m, instance, function)
        m.library.entry_points.end(m, [result, instance] if instance else [result])
        read_dead_code(m, scope, function.syntax.body)

    def _nested(self, mark: int) -> None:
        """Runs what an entry point defined and never called. Callbacks may run at any time, so state is forgotten."""
        m = self.m
        defined, m.definitions[mark:] = m.definitions[mark:], []
        is_inner = [each for each in defined if isinstance(each, Class) or not each.was_called]
        pending = [each for each in is_inner if each.syntax not in self.explored]
        if pending:
            journal = len(m.journal)
            for scope in {each.outer if isinstance(each, Class) else each.scope: None for each in pending}:
                m.escape(*scope.cells.values())
                scope.forget_placeholders(m)
            self._group(pending)
            m.undo(journal)


def _narrowed(m: Machine, guard: Guard) -> Guard:
    narrower = m.logic.both(m.path, guard)
    return narrower if narrower != NEVER else guard if guard != NEVER else ALWAYS


def _rebound_after_a_definition(module: tree.Module) -> list[str]:
    """Globals that had another value when some function was defined, as a notebook's often do."""
    bound: set[str] = set()
    seen_by_a_definition: set[str] = set()
    rebound = []
    for statement in module.body:
        if isinstance(statement, tree.FunctionDef | tree.ClassDef):
            seen_by_a_definition |= bound
        else:
            names = [name for name, _ in bindings(statement)]
            rebound += [name for name in names if name in seen_by_a_definition]
            bound.update(names)
    return rebound


def _may_have_changed(source: Source, scope: Scope) -> list[Hashable]:
    """All globals but those that are bound once, to something that can't change, such as a device."""
    bound = bindings_by_name(source, source.module)
    settled = {
        name
        for name, value in scope.cells.items()
        if len(bound.get(str(name), ())) == 1 and not any(isinstance(each, Obj) for each in options(value))
    }
    return [name for name in scope.cells if name != "__name__" and name not in settled]


def _was_called(definition: Function | Class) -> bool:
    members: list[Value] = list(definition.scope.cells.values()) if isinstance(definition, Class) else [definition]
    return any(isinstance(member, Function) and member.was_called for member in members)

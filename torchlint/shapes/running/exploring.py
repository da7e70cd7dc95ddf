"""Runs a file for its shapes: the top level, then each module and function with unknown sizes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any, cast

from torchlint.flow.arguments import Call
from torchlint.flow.entry_points.attributes import forget_unsettled_attributes
from torchlint.flow.entry_points.exploring import LOGIC_OPERATIONS, Watcher
from torchlint.flow.events import Site
from torchlint.flow.imports.modules import Importer, forget_data, forget_rebound_globals
from torchlint.flow.library import EntryPoints, Library
from torchlint.flow.logic import ALWAYS, NEVER, Atom, Guard, TooComplex
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value, options
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.functions import Function
from torchlint.library.core.specs import spec_of
from torchlint.library.facts.frameworks import is_for_another_framework
from torchlint.project.index import Project
from torchlint.shapes.faults import ShapeFault
from torchlint.shapes.knowledge import Knowledge, SetUps
from torchlint.shapes.running import calls, names, syntax, unknowns
from torchlint.shapes.running.entry_points import arguments_for
from torchlint.shapes.running.settings_files import hydra_settings
from torchlint.shapes.values.containers import Sequential
from torchlint.shapes.values.modules import Module
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, imports_package
from torchlint.source.uses import bindings_of
from torchlint.source.workspace import Workspace

PROGRAM_STEPS = 60_000
ENTRY_STEPS = 5_000
FUNCTION_STEPS = 1_500
FILE_STEPS = 80_000
_MAX_WRITERS = 3


class _ShapeMachine(Machine):
    steps_in_a_callee = 40_000


def find_faults(
    project: Project, workspace: Workspace, watcher: Watcher | None = None, assumes_a_set_up: bool = True
) -> list[ShapeFault]:
    """In the project's checked file. In a set-up, options have their defaults, and a number of layers is tried."""
    source = project.checked
    if not _may_hold_tensors(source):
        return []
    explorer = _Explorer(project, source, workspace, partial(_saved_elsewhere, project, workspace), watcher)
    explorer.logic.keeps_defaults = explorer.state.tries_counts = assumes_a_set_up
    with suppress(RecursionError):
        explorer.run_program()
        explorer.run_entry_points()
    # Another size would break the call that fits, so there is no argument for a fix to change.
    return [replace(e, argument=None) if e.made_at in explorer.state.fitting_layers else e for e in explorer.faults]


def _may_hold_tensors(source: Source) -> bool:
    if any(imports_package(source, each) for each in ("torch", "torchvision", "einops")):
        return True
    methods = (spec_of(f"torch.Tensor.{each}") for each in _called_attributes(source, source.module))
    return any(each.is_distinctive and each.sizes for each in methods) and not is_for_another_framework(source)


def _saved_elsewhere(project: Project, workspace: Workspace, path: str) -> list[Value]:
    """What the project's other scripts save to a path, when they are run as they stand."""
    if project.checked.path.suffix == ".ipynb" or not Code.of(project.checked).calls("load_state_dict"):
        return []
    found: list[Value] = []
    writers = (each for each in project.holding(PurePosixPath(path).name) if each is not project.checked)
    for count, writer in enumerate(each for each in writers if Code.of(each).refers_to("torch.save")):
        if count == _MAX_WRITERS:
            return []
        explorer = _Explorer(project, writer, workspace, lambda _: [])
        explorer.run_program()
        found += explorer.state.files.get(path, [UNKNOWN])
    return found


class _Explorer:
    def __init__(
        self,
        project: Project,
        source: Source,
        workspace: Workspace,
        saved_elsewhere: Callable[[str], list[Value]],
        watcher: Watcher | None = None,
    ) -> None:
        def watched(m: Machine, node: tree.Expr) -> Value:
            value = syntax.EVALUATORS[type(node)](m, node)
            if watcher and not self.state.quiet:
                watcher(m, node, value)
            return value

        self.state = Knowledge(calls.registry(), workspace, project.root, saved_elsewhere)
        library = Library(self.state, names, calls, unknowns, unknowns, cast(EntryPoints, None))
        evaluators: dict[type, Any] = dict.fromkeys(syntax.EVALUATORS, watched) if watcher else syntax.EVALUATORS
        self.m = _ShapeMachine(source, library, Importer(project.resolver(source)), evaluators, syntax.EXECUTORS)
        self.m.logic = self.logic = SetUps()
        self.top = self.m.frame
        self.faults: list[ShapeFault] = []

    def run_program(self) -> None:
        m = self.m
        self.top.scope.cells["__name__"] = Const("__main__")
        for statement in m.source.module.body:
            self.top.step_limit = m.work + max(FUNCTION_STEPS, PROGRAM_STEPS - m.work)
            self.faults += self._limited(partial(m.execute, [statement]))
        for function in [each for each in m.definitions if isinstance(each, Function) and each.syntax.decorators]:
            if settings := hydra_settings(m, function):
                self.top.step_limit = m.work + PROGRAM_STEPS
                self.faults += self._limited(
                    partial(function.follow, m, Call(function.site, [settings], is_written=False))
                )
        m.journal.clear()

    def run_entry_points(self) -> None:
        m, scope = self.m, self.top.scope
        self.logic.keeps_defaults, m.importer.in_entry_points = False, True
        self.state.files, self.state.saved_elsewhere = {}, lambda _: []
        for each in (scope, *m.importer.scopes):
            forget_rebound_globals(m, each)
        forget_data(m, scope, [name for name in scope.cells if name != "__name__" and not _is_a_constant(m, name)])
        limit = m.work + FILE_STEPS
        for definition in {each.syntax: each for each in m.definitions}.values():
            if isinstance(m.source.parents[definition.syntax], tree.Lambda):
                continue  # whoever gets it may expect it to fail
            if m.work < limit and (isinstance(definition, Class) or _has_a_shape_rule(m.source, definition.syntax)):
                self.faults += self._for_any_counts(definition)

    def _for_any_counts(self, definition: Class | Function) -> list[ShapeFault]:
        """Where a number of layers had to be tried, a fault counts if it is the same with another."""
        state = self.state
        state.trial_count, state.has_tried_a_count = 2, False
        found = self._undone(partial(self._definition, definition))
        if found and state.has_tried_a_count:
            state.trial_count = 3
            again = set(map(_essence, self._undone(partial(self._definition, definition))))
            found = [each for each in found if _essence(each) in again]
        return found

    def _undone(self, action: Callable[[], list[ShapeFault]]) -> list[ShapeFault]:
        m = self.m
        mark, before = len(m.journal), (m.path, m.excluded)
        with self.state.temporarily():
            found = action()
        m.undo(mark)
        m.path, m.excluded = before
        return found

    def _definition(self, definition: Class | Function) -> list[ShapeFault]:
        m = self.m
        m.path, m.excluded, self.logic.defaults = ALWAYS, (), []
        if isinstance(definition, Function):
            return self._limited(partial(self._enter, definition, None, FUNCTION_STEPS))
        instance = calls.instantiate(m, definition, Call(Site(m.source, definition.syntax)))
        steps = ENTRY_STEPS if isinstance(instance, Module) else FUNCTION_STEPS
        initializer = definition.find(m, "__init__")
        if not isinstance(initializer, Function):
            instance.skip_initializer(m)
        found = (
            self._limited(partial(self._enter, initializer, instance, steps))
            if isinstance(initializer, Function)
            else []
        )
        forget_unsettled_attributes(m, instance)
        for method in _methods(m, definition, instance):
            allowed = steps if method.syntax.name == "forward" else FUNCTION_STEPS
            found += self._undone(partial(self._limited, partial(self._enter, method, instance, allowed)))
        return found + self._limited(partial(self._run_what_is_left, instance))

    def _enter(self, function: Function, instance: Instance | None, steps: int) -> None:
        m = self.m
        if any(spec_of(each).decorator == "kernel" for each in function.decorators(m) if each):
            return
        result = function.run(m, function.new_scope(m, arguments_for(m, function, instance)), None, steps)
        if instance is None:
            self._run_sequences(result, steps)

    def _run_what_is_left(self, instance: Instance) -> None:
        """A `Sequential` that the class calls, where the way there wasn't followed."""
        called = _called_attributes(self.m.source, instance.cls.syntax) if instance.cls else set()
        for name, value in list(instance.cells.items()):
            if name in called or isinstance(instance, Sequential):
                self._run_sequences(value, FUNCTION_STEPS)

    def _run_sequences(self, value: Value, steps: int) -> None:
        m = self.m
        self.top.step_limit = m.work + steps
        for guard, each in m.alternatives(value):
            if type(each) is Sequential and not each.was_used:
                with m.assuming(guard):
                    each.call(m, Call(each.site, [m.identified(UNKNOWN)], is_written=False))

    def _limited(self, action: Callable[[], object]) -> list[ShapeFault]:
        m, state = self.m, self.state
        before, excluded = (m.frame, m.frame.scope, m.handlers, m.path, state.quiet), m.excluded
        m.logic.allow(LOGIC_OPERATIONS)
        try:
            action()
            return _certain(self.logic, state.failures)
        except TooComplex:
            m.frame, m.frame.scope, m.handlers, m.path, state.quiet = before
            m.passes, m.callers = (), []
            forget_data(m, m.frame.scope)
            return []
        finally:
            m.logic.allow(None)
            state.failures = []
            if m.path in m.excluded[len(excluded) :]:  # `sys.exit(main())`, or a notebook cell that raises
                m.excluded = tuple(guard for guard in m.excluded if guard != m.path)


def _certain(logic: SetUps, failures: Sequence[tuple[Guard, ShapeFault]]) -> list[ShapeFault]:
    """Those that every run has, with the defaults, once it is on their base path."""
    groups: dict[tuple[Guard, Site], list[ShapeFault]] = {}
    for base, fault in failures:
        groups.setdefault((base, (*fault.scene.callers, fault.scene.site)[0]), []).append(fault)
    found = []
    for (base, _), faults in groups.items():
        failing = logic.any_of(*(each.scene.path for each in faults))
        runs = logic.both(base, logic.avoiding(faults[-1].scene.excluded, (base, failing)))
        set_ups = -logic.without(-base, Atom.OPAQUE)  # an opaque condition may go with any settings
        if set_ups != NEVER:
            runs = logic.both(runs, logic.with_defaults(set_ups))
        if runs != NEVER and logic.implies(runs, failing):
            found += [
                replace(each, scene=replace(each.scene, paths_of_calls=()))
                for each in _first_to_stop(logic, runs, faults)
                if not each.scene.error_is_expected
            ]
    return found


def _first_to_stop(logic: SetUps, runs: Guard, faults: list[ShapeFault]) -> list[ShapeFault]:
    """A call ends at its first error. If one place stops every run, the others may be in branches that never run."""
    places: dict[tuple[Site, Site | None], list[ShapeFault]] = {}
    for each in faults:
        if each.scene.callers and each.misfit.raises and each.misfit.is_certain:
            places.setdefault((each.scene.site, each.made_at), []).append(each)
    stopping = (own for own in places.values() if logic.implies(runs, logic.any_of(*(e.scene.path for e in own))))
    found = []
    for each in next(stopping, faults):
        if logic.overlap(runs, each.scene.path):
            found.append(each)
            if each in places.get((each.scene.site, each.made_at), ()):
                runs = logic.both(runs, -each.scene.path)
    return found


def _essence(fault: ShapeFault) -> Hashable:
    actual, expected = fault.misfit.actual, fault.misfit.expected
    return (
        fault.scene.site,
        fault.made_at,
        fault.message if actual is None or expected is None else str(actual - expected),
    )


def _methods(m: Machine, cls: Class, instance: Instance) -> list[Function]:
    own = [each for each in cls.scope.cells.values() if isinstance(each, Function) and each.syntax.name != "__init__"]
    forward = cls.find(m, "forward")
    others = [each for each in own if each is not forward and _has_a_shape_rule(m.source, each.syntax, instance.cells)]
    return [forward, *others] if isinstance(forward, Function) else others


def _is_a_constant(m: Machine, name: Hashable) -> bool:
    is_bound_once = len(bindings_of(m.source, m.source.module, str(name))) == 1
    return is_bound_once and all(isinstance(each, Const) for each in options(m.frame.scope.cells[name]))


@per_source
def _called_attributes(source: Source, within: tree.Node) -> set[str]:
    callees = [each.func for each in within.walk() if type(each) is tree.Call]
    return {
        each.name if isinstance(each, tree.Attribute) else each.id
        for each in callees
        if isinstance(each, tree.Attribute | tree.Name)
    }


def _has_a_shape_rule(source: Source, definition: tree.Node, layers: Collection[Hashable] = ()) -> bool:
    """Only for speed: code that calls no layer, and nothing that has a rule, has no fault of its own."""
    owners = ("torch", "torch.Tensor", "torch.nn", "torch.nn.functional", "einops")
    called = _called_attributes(source, definition)
    return any(name in layers or spec_of(f"{owner}.{name}").sizes for name in called for owner in owners)

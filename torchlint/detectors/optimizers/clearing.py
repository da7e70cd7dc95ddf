"""An optimizer whose gradients nothing clears between two steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from torchlint.flow.events import Event, Note, Site, Trace
from torchlint.flow.values.base import UNKNOWN, Obj, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Timeline, identity
from torchlint.library.core.world import world
from torchlint.library.events import review
from torchlint.library.nn.modules import Module
from torchlint.library.training.optimizers import Optimizer, optimizer_steps, stepped
from torchlint.project.callers import references
from torchlint.project.index import Project
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code
from torchlint.source.uses import attributes_named, names_in, nodes_of

_MAX_CALLERS = 12
_CLOCKS = ("time", "timeit", "torch.profiler")
_MAY_CLEAR = r"zero_grad|\.grad\s*=[^=]|\.grad\b[\w.()]*\.(?:zero_|fill_)"


@dataclass(frozen=True)
class GradientsNeverCleared(Event):
    trace: Trace
    optimizer: Site | None  # the expression
    is_all_seen: bool = True  # else code that wasn't followed, such as a caller, may clear them
    is_in_a_loop: bool = True

    def is_evident(self, project: Project) -> bool:
        if self.is_all_seen:
            return True
        sites = (*self.scene.callers, self.scene.site)
        running = [Code(each.source, each.source.scope(each.node)) for each in sites]
        callers = [] if self.is_in_a_loop else _callers(project, running[0])
        if not (self.is_in_a_loop or callers):
            return False
        around = [*running, *callers, *(each for caller in callers for each in _callers(project, caller))]
        called = {name for code in around for each in code.with_its_callees() for name in _names_used(each.node)}
        files = project.running_with(self.scene.site.source, _MAY_CLEAR)
        clearing = (each for file in files or () for each in _clearing_code(file))
        return files is not None and not any(_takes_part(each, around, called) for each in clearing)


def _callers(project: Project, function: Code) -> list[Code]:
    if not isinstance(function.node, tree.FunctionDef):
        return []
    uses = islice(references(project, Site(function.source, function.node)), _MAX_CALLERS)
    callers = dict.fromkeys(Code(each.source, each.source.scope(each.node)) for each in uses)
    # One that takes a step of its own, in another file, most likely calls another class's method of that name.
    is_a_method = isinstance(function.source.scope(function.node), tree.ClassDef)
    return [
        each
        for each in callers
        if not (is_a_method and each.source is not function.source and each.calls("backward") and each.calls("step"))
    ]


def _names_used(node: tree.Node) -> set[str]:
    """A string counts too, since trainers call their hooks by name."""
    found = (getattr(each, field, None) for each in node.walk() for field in ("id", "name", "value"))
    return {each for each in found if isinstance(each, str)}


def _takes_part(clearing: Code, around: list[Code], called: set[str]) -> bool:
    """Code with a backward pass of its own is another training step, unless it is running, or is an optimizer's."""
    name = getattr(clearing.node, "name", None)
    is_around = any(each.node is clearing.node for each in around)
    if clearing.calls("backward") and name != "step":
        return is_around
    helped = (each.name for each in nodes_of(clearing.source, tree.FunctionDef) if name in _names_used(each))
    return is_around or name in called or name == "__call__" or any(each in called for each in helped)


@per_source
def _clearing_code(source: Source) -> list[Code]:
    """The functions, or the top level, that clear gradients. One that stands in for `zero_grad` is only a means."""
    nodes = [*attributes_named(source, "zero_grad"), *filter(None, _gradients_reset(source))]
    scopes = dict.fromkeys(map(source.scope, nodes))
    return [Code(source, each) for each in scopes if getattr(each, "name", None) != "zero_grad"]


def _gradients_reset(source: Source) -> Iterator[tree.Node | None]:
    for node in attributes_named(source, "grad"):
        statement = source.statement(node)
        is_assigned = isinstance(statement, tree.Assign) and node in statement.targets
        is_emptied = any(getattr(each, "name", None) in ("zero_", "fill_") for each in statement.walk())
        yield node if is_assigned or is_emptied else None


def _may_clear(action: Action, optimizer: Optimizer) -> bool:
    other = action.subject
    if action.act is Act.UNSEEN:
        return other is UNKNOWN or other is optimizer or identity(other) in map(identity, optimizer.models)
    is_apart = isinstance(other, Optimizer) and other.holders and optimizer.holders and other is not optimizer
    return not (is_apart and isinstance(other, Optimizer) and other.holders.keys().isdisjoint(optimizer.holders))


def _between_two_steps(timeline: Timeline) -> Iterator[Event]:
    for step in optimizer_steps(timeline):
        optimizer = stepped(step)
        before = timeline.before(step, Act.STEP, Act.SCALER_STEP)
        earlier = next((each for each in before if stepped(each) is optimizer), None)
        if not isinstance(optimizer, Optimizer) or earlier is None or not step.repeats(earlier):
            continue
        clearing = [
            each for each in timeline.between(earlier, step, Act.ZERO_GRAD, Act.UNSEEN) if _may_clear(each, optimizer)
        ]
        clearing += (each for each in timeline.before(step, Act.UNSEEN) if each.resumes)
        for backward in timeline.between(earlier, step, Act.BACKWARD):
            is_left = timeline.goes_with(step, backward) and timeline.avoidable([earlier, backward, step], clearing)
            if is_left and not _is_only_timed(backward):
                yield GradientsNeverCleared(step.scene, _trace(optimizer, backward), _optimizer_expression(step))
                break


def _nowhere(timeline: Timeline) -> Iterator[Event]:
    """What steps after a backward pass is an optimizer, whatever else is known of it."""
    backwards = timeline.of(Act.BACKWARD)
    steps = timeline.of(Act.STEP, Act.SCALER_STEP)
    # An engine that does the backward pass and the step, as DeepSpeed's does, also clears the gradients.
    is_an_engine = any(each.target is step.subject for each in backwards for step in steps)
    if timeline.of(Act.ZERO_GRAD) or is_an_engine:
        return
    for step in (each for each in steps if _may_be_an_optimizer(stepped(each))):
        optimizer, backward = stepped(step), timeline.previous(step, Act.BACKWARD)
        if backward is None or not isinstance(optimizer, Obj) or _is_only_timed(backward):
            continue
        loops = {each.loop for each in step.passes} & {each.loop for each in backward.passes}
        is_in_a_loop = any(not each.is_unrolled and optimizer.age < each.first_serial for each in loops)
        is_the_callers = optimizer.age < world(timeline.m).first_serial
        if is_in_a_loop or is_the_callers:
            trace = _trace(optimizer, backward)
            yield GradientsNeverCleared(step.scene, trace, _optimizer_expression(step), False, is_in_a_loop)
            return


def _may_be_an_optimizer(value: Value) -> bool:
    if isinstance(value, Instance):
        return not isinstance(value, Module)
    maker = MADE_BY.of(value) or ""
    return type(value) is Symbol and (not maker.startswith("torch.") or ".optim." in maker)


def _never_cleared(timeline: Timeline) -> list[Event]:
    return [*_between_two_steps(timeline)] or [*_nowhere(timeline)]


def _trace(optimizer: Value, backward: Action) -> Trace:
    made = [Note(optimizer.site, "the optimizer is made here")] if isinstance(optimizer, Optimizer) else []
    return (*made, backward.note("this adds to the last pass's gradients"))


def _is_only_timed(backward: Action) -> bool:
    """A counted loop, beside a clock, that never looks at its loss."""
    if not backward.passes:
        return False
    source, loop = backward.passes[-1].loop.site
    match loop, backward.site.node:
        case tree.For(_, tree.Call(tree.Name("range"))), tree.Call(tree.Attribute(tree.Name(loss))):
            scope = Code(source, source.scope(loop))
            return len(names_in(source, loop, loss)) == 2 and (scope.refers_to(*_CLOCKS) or scope.calls("elapsed_time"))
    return False


def _optimizer_expression(step: Action) -> Site | None:
    match step.site.node:
        case tree.Call(_, [tree.Argument(optimizer)]) if step.act is Act.SCALER_STEP:
            return step.site.at(optimizer)
    return step.site.receiver if step.act is Act.STEP else None


def register(registry: Registry) -> None:
    review(registry, _never_cleared)

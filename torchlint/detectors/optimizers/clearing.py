"""An optimizer whose gradients nothing clears between two steps."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from torchlint.flow.events import Event, Note, Site, Trace
from torchlint.flow.values.base import UNKNOWN, Obj, Value
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.facts import IS_ELEMENT, MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Timeline, identity
from torchlint.library.core.world import world
from torchlint.library.events import review
from torchlint.library.nn.modules import Module
from torchlint.library.training.optimizers import Optimizer, optimizer_steps, stepped
from torchlint.project.callers import references, references_in
from torchlint.project.index import Project
from torchlint.project.slicing.backward import slicer_of
from torchlint.project.slicing.flows import Flow
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code
from torchlint.source.uses import attributes_named, names_in

_MAX_CALLERS = 12
_CALLED_BY_PYTHON = ("__call__", "__iter__", "__next__", "__enter__", "__exit__")
_CLOCKS = ("time", "timeit", "torch.profiler")
_MAY_CLEAR = r"zero_grad|\.grad\s*=[^=]|\.grad\b[\w.()]*\.(?:zero_|fill_)"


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
        reached = [each for code in around for each in code.with_its_callees()]
        files = project.running_with(self.scene.site.source, _MAY_CLEAR)
        clearing = (each for file in files or () for each in _clearing_code(file))
        return files is not None and not any(_takes_part(project, each, around, reached) for each in clearing)


def _callers(project: Project, function: Code) -> list[Code]:
    if not isinstance(function.node, tree.FunctionDef):
        return []
    site = Site(function.source, function.node)
    uses = islice((each for each in references(project, site) if _may_mean(project, each, site)), _MAX_CALLERS)
    return list(dict.fromkeys(Code(each.source, each.source.scope(each.node)) for each in uses))


def _may_mean(project: Project, use: Site, function: Site) -> bool:
    """Whether a name or an attribute that is spelled like a function isn't known to be something else."""
    slicer = slicer_of(project)
    slicer.begin_question()
    origins = slicer.origins(Flow(use))
    is_known = [library is not None or isinstance(flow.node, tree.FunctionDef) for flow, library in origins]
    return not origins or not all(is_known) or any(flow.site == function for flow, _ in origins)


def _takes_part(project: Project, clearing: Code, around: list[Code], reached: list[Code]) -> bool:
    """Code with a backward pass of its own is another training step, unless it is running, or is an optimizer's."""
    name = getattr(clearing.node, "name", None)
    if any(each.node is clearing.node for each in around):
        return True
    if name is None or (clearing.calls("backward") and name != "step"):
        return False
    source = clearing.source
    helped = (each.source.scope(each.node) for each in references_in(source, Site(source, clearing.node)))
    ways_in = [Site(source, each) for each in (clearing.node, *helped) if isinstance(each, tree.FunctionDef)]
    is_called_unnamed = name == "<lambda>" or name in _CALLED_BY_PYTHON
    return is_called_unnamed or any(_may_lead_to(project, code, each) for each in ways_in for code in reached)


def _may_lead_to(project: Project, code: Code, function: Site) -> bool:
    """A string that is given to a call counts too, since trainers call their hooks by name."""
    name = getattr(function.node, "name", None)
    for node in code.node.walk():
        match node:
            case tree.Argument(tree.Constant(str(text))) if text == name:
                return True
            case tree.Name(word) | tree.Attribute(_, word) if word == name:
                if _may_mean(project, Site(code.source, node), function):
                    return True
    return code.node is function.node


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
        age = 0 if IS_ELEMENT.holds(optimizer) else optimizer.age  # one of several is as old as their list
        is_in_a_loop = any(not each.is_unrolled and age < each.first_serial for each in loops)
        is_the_callers = age < world(timeline.m).first_serial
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

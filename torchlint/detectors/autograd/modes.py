"""What runs in the wrong one of training and evaluation mode."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from torchlint.detectors.last_pass import may_be_for_the_last_pass
from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Remark, Scene, Site
from torchlint.flow.logic import ALWAYS, NEVER
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Value
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Detail, Timeline, identity
from torchlint.library.core.world import State
from torchlint.library.events import Called, review
from torchlint.library.facts.gradients import is_grad_disabled
from torchlint.library.nn.modes import is_outermost_run
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.references import Code, imported_names
from torchlint.source.uses import bindings_of, nodes_of

_SENSITIVE_LAYER = re.compile("(?i)dropout|batch_?norm|pretrained")  # in the name of a library's class or function
_MAKE_UP_VALUES = ("torch.rand", "torch.randn", "torch.randint", "torch.ones", "torch.zeros")


class TrainedInEvalMode(Event):
    """The scene is the `eval()` after which a loop goes on training. `sensitive` is None for a model that is unseen."""

    run: Scene
    sensitive: bool | None
    layer: Site | None
    switch: Site | None = None  # the `eval()`, where the scene is the call of a method that has it


class EvaluatedInTrainingMode(Event):
    layer: Site
    why: Note


class _RunUnswitched(Remark):
    """These layers depend on the mode, and nothing has set it."""

    layers: Sequence[Module]


def _sensitive_layers(m: Machine, model: Module) -> list[Module]:
    """Those that are there whenever the model is."""
    members = (each.value for each in model.members(m) if m.logic.implies(m.path, each.guard))
    return [each for each in members if isinstance(each, Module) and each.depends_on_mode]


def _run(m: Machine, event: Called) -> None:
    model = event.receiver
    if not isinstance(model, Module) or not is_outermost_run(m, model) or State.MODE in model.cells:
        return
    if State.LOADED in model.cells or is_grad_disabled(m) != NEVER:
        layers = [each for each in _sensitive_layers(m, model) if State.MODE not in each.cells]
        if layers and not _is_a_smoke_test(m, event.call):
            m.emit(_RunUnswitched(m.scene(event.call.site), layers))


def _is_a_smoke_test(m: Machine, call: Call) -> bool:
    """A model that is given made-up values, with autograd on, is run for its shapes or its speed."""
    given = m.narrow(call.argument(0))
    maker = m.external_calls.get(given.operation.site.node) if isinstance(given, Tensor) and given.operation else None
    return maker in _MAKE_UP_VALUES and is_grad_disabled(m) == NEVER


def _may_be_related(m: Machine, first: Value, second: Value) -> bool:
    first, second = identity(first), identity(second)
    if not (isinstance(first, Module) and isinstance(second, Module)) or first.stands_for or second.stands_for:
        return True
    return not {each.value for each in first.members(m)}.isdisjoint(each.value for each in second.members(m))


def _eval_not_left(timeline: Timeline) -> Iterator[Event]:
    """Only a model that runs in one mode on the first pass and in the other on the next is taken for a mistake."""
    m = timeline.m
    for switched in (each for each in timeline.of(Act.EVAL) if not may_be_for_the_last_pass(each.scene)):
        model = identity(switched.subject)
        runs = [each for each in timeline.of(Act.RUN) if identity(each.subject) is model and each.guard == NEVER]
        before = [each for each in timeline.between(None, switched, Act.RUN) if each in runs]
        for run in (each for each in timeline.between(switched, None, Act.RUN) if each in runs):
            first = next((each for each in before if run.repeats(each)), None)
            if first is None or not is_trained(timeline, run) or _was_evaluating(timeline, first, model):
                continue
            ways_back = timeline.between(switched, run, Act.TRAIN, Act.UNSEEN)
            ways_back = [each for each in ways_back if _may_switch(m, each, model)]
            if not ways_back or timeline.avoidable([switched, run], ways_back):
                yield TrainedInEvalMode(switched.scene, run.scene, *_sensitivity(m, model))
                break


def _may_switch(m: Machine, action: Action, model: Value) -> bool:
    is_about_gradients = action.act is Act.UNSEEN and action.detail is Detail.ONLY_GRADIENTS
    return not is_about_gradients and _may_be_related(m, action.subject, model)


def is_trained(timeline: Timeline, run: Action) -> bool:
    backward = timeline.next(run, Act.BACKWARD)
    is_same_pass = backward is not None and backward.passes[: len(run.passes)] == run.passes
    return backward is not None and is_same_pass and timeline.next(backward, Act.STEP, Act.SCALER_STEP) is not None


def _was_evaluating(timeline: Timeline, run: Action, model: Value) -> bool:
    switches = [each for each in timeline.between(None, run, Act.EVAL, Act.TRAIN) if identity(each.subject) is model]
    starts_so = not switches and isinstance(model, Module) and model.cell(State.QUANTIZATION) is not ABSENT
    return starts_so or (bool(switches) and switches[-1].act is Act.EVAL)


@per_source
def _defines_an_insensitive_network(source: Source) -> bool:
    defines_one = any(
        each.arguments and bindings_of(source, each, "forward") for each in nodes_of(source, tree.ClassDef)
    )
    file = Code.of(source)
    has_one = any(imported_names(source, _SENSITIVE_LAYER)) or file.passes("dropout") or file.passes("pretrained")
    return defines_one and not has_one


def _sensitivity(m: Machine, model: Value) -> tuple[bool | None, Site | None]:
    if not isinstance(model, Module) or model.stands_for:
        # A file that defines its own network, with no such layer, is taken to train that one.
        return False if _defines_an_insensitive_network(m.source) else None, None
    layer = next(iter(_sensitive_layers(m, model)), None)
    return layer is not None, layer.site if layer else None


def _eval_not_entered(timeline: Timeline) -> Iterator[Event]:
    trains = timeline.of(Act.BACKWARD, Act.STEP, Act.SCALER_STEP)
    if any(
        each.subject is UNKNOWN and each.detail is not Detail.ONLY_GRADIENTS
        for each in timeline.of(Act.UNSEEN, Act.TRAIN)
    ):
        return
    for run, unswitched in timeline.with_remarks(Act.RUN, _RunUnswitched):
        model, layer = run.subject, next((each for each in unswitched.layers if each.was_run), None)
        if not isinstance(model, Module) or layer is None:
            continue
        is_deliberate = any(each.subject is model for each in timeline.of(Act.TRAIN)) and not trains
        if State.LOADED in model.cells and not trains and not is_deliberate and _only_predicts(timeline, run):
            yield EvaluatedInTrainingMode(run.scene, layer.site, Note(model.site, "a new model is in training mode"))
        elif trains and run.guard == ALWAYS and _is_validation(timeline, run, trains):
            yield EvaluatedInTrainingMode(
                run.scene, layer.site, trains[0].note("it is trained here, and never switched")
            )


def _only_predicts(timeline: Timeline, run: Action) -> bool:
    """With autograd on, whoever gets the result may train on it."""
    return run.guard == ALWAYS or run.site.source.scope(run.site.node) is run.site.source.module


def _is_validation(timeline: Timeline, run: Action, trains: list[Action]) -> bool:
    """It runs in a loop over a loader, and nothing is trained in that loop."""
    if not run.passes or any(run.passes[-1].loop in [each.loop for each in step.passes] for step in trains):
        return False
    loader = timeline.previous(run, Act.ITERATE)
    is_the_trained_one = any(each.subject is run.subject and each.guard == NEVER for each in timeline.of(Act.RUN))
    return loader is not None and loader.passes == run.passes[:-1] and is_the_trained_one


def register(registry: Registry) -> None:
    registry.on(Called, _run, "__call__")
    review(registry, _eval_not_left, _eval_not_entered)

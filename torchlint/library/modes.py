"""Training and evaluation mode: who switches it, and what runs in the wrong one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Scene, Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, TRUE, UNKNOWN, Value
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.functions import Function
from torchlint.flow.values.symbols import Symbol
from torchlint.library.autograd import is_grad_disabled
from torchlint.library.layers import Layer
from torchlint.library.modules import ON_RUN, Module, module_method
from torchlint.library.moves import Uninitialized
from torchlint.library.places import cases
from torchlint.library.tensors import Tensor
from torchlint.library.timeline import Act, Action, Timeline, identity, may_be_for_the_last_pass, record, reviews
from torchlint.library.vision_models import PrebuiltModel
from torchlint.library.world import State
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import nodes_of

_CHANGE_A_TRAIT = {"requires_grad", "requires_grad_", "eval", "train", "training", "half", "to", "float", "bfloat16"}
_SENSITIVE_WORD = re.compile("(?i)dropout|batch_?norm|pretrained")
_MAKE_UP_VALUES = ("torch.rand", "torch.randn", "torch.randint", "torch.ones", "torch.zeros")
_NEVER_SWITCHED = "never switched"


@dataclass(frozen=True)
class TrainedInEvalMode(Event):
    """The scene is the `eval()` after which a loop goes on training. `sensitive` is None for a model that is unseen."""

    run: Scene
    sensitive: bool | None
    layer: Site | None


@dataclass(frozen=True)
class EvaluatedInTrainingMode(Event):
    layer: Site
    why: Note


@dataclass(frozen=True)
class UnfilledModelRun(Event):
    guard: Guard
    note: Note


@module_method("train", "eval")
def _switch(m: Machine, module: Module, name: str, call: Call) -> Value:
    if switch(m, module, name, call) != ALWAYS:
        module.forget_all_traits(m, State.MODE)
    return module


def switch(m: Machine, model: Value, name: str, call: Call) -> Guard:
    """Returns when the model is switched to training."""
    trains = m.truth(call.argument(0, "mode", TRUE)) if name == "train" else NEVER
    record(m, Act.EVAL if trains == NEVER else Act.TRAIN, call.site, model)
    for asked in (model.unseen, model.stands_for) if isinstance(model, Module) else (model,):
        if isinstance(asked, Symbol) and "training" in asked.cells:
            m.write(asked, "training", Symbol())
    return trains


def switch_by_hand(m: Machine) -> None:
    record(m, Act.TRAIN, m.statement)


@module_method("requires_grad_")
def _freeze(m: Machine, module: Module, name: str, call: Call) -> Value:
    module.forget_all_traits(m, State.GRADIENT)
    return module


@module_method("apply")
def _apply(m: Machine, module: Module, name: str, call: Call) -> Value:
    function = m.narrow(call.argument(0, "fn"))
    function = getattr(function, "function", function)
    is_harmless = isinstance(function, Function) and not _CHANGE_A_TRAIT & function.scope.source.mentions(
        function.syntax
    )
    module.forget_all_traits(m, *([State.UNINITIALIZED] if is_harmless else []))
    if not is_harmless:
        record(m, Act.UNSEEN, call.site, module)
    return module


def _sensitive_layers(m: Machine, model: Module) -> list[Module]:
    """Those that are there whenever the model is."""
    members = (each.value for each in model.members(m) if m.logic.implies(m.path, each.guard))
    return [each for each in members if isinstance(each, Module) and _depends_on_mode(each)]


def _depends_on_mode(module: Module) -> bool:
    if isinstance(module, PrebuiltModel):
        return module.depends_on_mode
    return isinstance(module, Layer) and module.depends_on_mode


def _run(m: Machine, model: Module, call: Call) -> None:
    for guard, unfilled in cases(m, model.cell(State.UNINITIALIZED), Uninitialized):
        m.emit(UnfilledModelRun(m.scene(call.site), guard, unfilled.note))
    if isinstance(model, Layer) and not model.has_weights:
        return
    could_matter = State.MODE not in model.cells and (State.LOADED in model.cells or is_grad_disabled(m) != NEVER)
    never_switched = (
        [each for each in _sensitive_layers(m, model) if State.MODE not in each.cells] if could_matter else []
    )
    name = _NEVER_SWITCHED if never_switched and not _is_a_smoke_test(m, call) else ""
    record(m, Act.RUN, call.site, model, guard=is_grad_disabled(m), name=name, target=Seq(m, "tuple", never_switched))


def _is_a_smoke_test(m: Machine, call: Call) -> bool:
    """A model that is given made-up values, with autograd on, is run for its shapes or its speed."""
    given = m.narrow(call.argument(0))
    maker = m.external_calls.get(given.operation.site.node) if isinstance(given, Tensor) and given.operation else None
    return maker in _MAKE_UP_VALUES and is_grad_disabled(m) == NEVER


def run_unknown(m: Machine, model: Value, call: Call) -> None:
    record(m, Act.RUN, call.site, model, guard=is_grad_disabled(m))


def _may_be_related(m: Machine, first: Value, second: Value) -> bool:
    first, second = identity(first), identity(second)
    if not (isinstance(first, Module) and isinstance(second, Module)) or first.stands_for or second.stands_for:
        return True
    return not {each.value for each in first.members(m)}.isdisjoint(each.value for each in second.members(m))


@reviews
def _eval_not_left(timeline: Timeline) -> Iterator[Event]:
    """Only a model that runs in one mode on the first pass and in the other on the next is taken for a mistake."""
    m = timeline.m
    for switched in (each for each in timeline.of(Act.EVAL) if not may_be_for_the_last_pass(each.scene)):
        model = identity(switched.subject)
        runs = [each for each in timeline.of(Act.RUN) if identity(each.subject) is model and each.guard == NEVER]
        before = [each for each in timeline.between(None, switched, Act.RUN) if each in runs]
        for run in (each for each in timeline.between(switched, None, Act.RUN) if each in runs):
            first = next((each for each in before if run.repeats(each)), None)
            if first is None or not _is_trained(timeline, run) or _was_evaluating(timeline, first, model):
                continue
            ways_back = timeline.between(switched, run, Act.TRAIN, Act.UNSEEN)
            ways_back = [each for each in ways_back if _may_switch(m, each, model)]
            if not ways_back or timeline.avoidable([switched, run], ways_back):
                yield TrainedInEvalMode(switched.scene, run.scene, *_sensitivity(m, model))
                break


def _may_switch(m: Machine, action: Action, model: Value) -> bool:
    is_about_gradients = action.act is Act.UNSEEN and action.name == "gradients"
    return not is_about_gradients and _may_be_related(m, action.subject, model)


def _is_trained(timeline: Timeline, run: Action) -> bool:
    backward = timeline.next(run, Act.BACKWARD)
    is_same_pass = backward is not None and backward.passes[: len(run.passes)] == run.passes
    return backward is not None and is_same_pass and timeline.next(backward, Act.STEP, Act.SCALER_STEP) is not None


def _was_evaluating(timeline: Timeline, run: Action, model: Value) -> bool:
    switches = [each for each in timeline.between(None, run, Act.EVAL, Act.TRAIN) if identity(each.subject) is model]
    starts_so = not switches and isinstance(model, Module) and model.cell(State.QUANTIZATION) is not ABSENT
    return starts_so or (bool(switches) and switches[-1].act is Act.EVAL)


@per_source
def _defines_an_insensitive_network(source: Source) -> bool:
    defines_one = any(each.name == "forward" for each in nodes_of(source, tree.FunctionDef))
    return defines_one and not any(map(_SENSITIVE_WORD.search, source.mentions()))


def _sensitivity(m: Machine, model: Value) -> tuple[bool | None, Site | None]:
    if not isinstance(model, Module) or model.stands_for:
        # A file that defines its own network, with no such layer, is taken to train that one.
        return False if _defines_an_insensitive_network(m.source) else None, None
    layer = next(iter(_sensitive_layers(m, model)), None)
    return layer is not None, layer.site if layer else None


@reviews
def _eval_not_entered(timeline: Timeline) -> Iterator[Event]:
    trains = timeline.of(Act.BACKWARD, Act.STEP, Act.SCALER_STEP)
    if any(each.subject is UNKNOWN and each.name != "gradients" for each in timeline.of(Act.UNSEEN, Act.TRAIN)):
        return
    for run in timeline.of(Act.RUN):
        model, layers = run.subject, run.target.elements(timeline.m).items
        layer = next((each for each in layers if isinstance(each, Module) and each.was_run), None)
        if run.name != _NEVER_SWITCHED or not isinstance(model, Module) or not isinstance(layer, Module):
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


ON_RUN.append(_run)

"""An adapter that training never changes, or whose saved weights never arrive."""

from __future__ import annotations

from torchlint.detectors.fine_tuning.runs import trainer_of
from torchlint.flow.events import Event, Scene, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value, is_none
from torchlint.flow.values.containers import elements_of
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.events import Called
from torchlint.library.facts.fine_tuning import Adapter, FrozenAdapter, Tuning
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module
from torchlint.library.packages.accelerate import Accelerator
from torchlint.library.packages.peft import Adapted
from torchlint.library.packages.trainers import TRAIN
from torchlint.library.training.optimizers import Optimizer


class AdapterLoadedOntoAnother(Event):
    guard: Guard
    earlier: Adapter


class FrozenAdapterTrained(Event):
    """The scene is where it is loaded or added."""

    guard: Guard
    training: Scene
    is_loaded: bool


class OptimizerPredatesAdapter(Event):
    """The scene is where the adapter is added."""

    guard: Guard
    training: Scene
    optimizer: Site


def _loaded(m: Machine, event: Called) -> None:
    for guard, model in cases(m, event.call.argument(0, "model"), Adapted):
        for when, base in cases(m, model.wrapped, Module) if "key_mapping" not in event.call.keywords else ():
            if cases(m, base.cell(Tuning.ADAPTER), Adapter):
                m.emit(AdapterLoadedOntoAnother(m.scene(event.call.site), m.logic.both(guard, when), model.adapter))


def _stepped(m: Machine, event: Called) -> None:
    """Also by a gradient scaler, and once Accelerate has taken it over."""
    if event.name == "prepare" and not isinstance(event.receiver, Accelerator):
        return
    for given in (event.receiver or UNKNOWN, *event.call.positional):
        _train_with(m, given, event.call.site)


def _trained(m: Machine, event: Called) -> None:
    call, site = trainer_of(event).arguments, event.call.site
    optimizers = elements_of(m, call.keywords.get("optimizers", UNKNOWN)).items[:1]
    for optimizer in optimizers:
        _train_with(m, optimizer, site)
    config = call.keywords.get("peft_config")
    if config is None and not event.call.values():  # to resume, it loads the adapter anew
        _train_only(m, call.argument(0, "model"), site)
    elif config and not is_none(m.narrow(config)) and optimizers:
        for guard, made in cases(m, optimizers[0], Optimizer):
            if made.models == [m.narrow(call.argument(0, "model"))]:
                has_config = m.logic.both(guard, m.truth(config))
                m.emit(OptimizerPredatesAdapter(m.scene(call.site), has_config, m.scene(site), made.site))


def _train_with(m: Machine, given: Value, site: Site) -> None:
    for guard, optimizer in cases(m, given, Optimizer):
        adapted = [model for model in optimizer.models if _is_adapted(model)]
        if not adapted or m.code(site.source).calls("add_param_group"):
            continue
        with m.assuming(guard):
            is_all_it_has = set(optimizer.holders) <= {each.value for each in adapted[0].members(m)}
            if optimizer.models == adapted[:1] and is_all_it_has and _is_the_latest(m, optimizer):
                _train_only(m, adapted[0], site)
            for when, adapter in (pair for each in adapted for pair in cases(m, each.cell(Tuning.ADAPTER), Adapter)):
                if optimizer.serial < adapter.serial and _is_the_latest(m, optimizer):
                    m.emit(OptimizerPredatesAdapter(adapter.scene, when, m.scene(site), optimizer.site))


def _is_adapted(model: Module) -> bool:
    return isinstance(model, Adapted) or Tuning.ADAPTER in model.cells


def _is_the_latest(m: Machine, optimizer: Optimizer) -> bool:
    """A later one may have the adapter's parameters."""
    return world(m).optimizers[-1] is optimizer


def _train_only(m: Machine, model: Value, site: Site) -> None:
    for guard, adapted in cases(m, model, Adapted):
        for when, base in cases(m, adapted.wrapped, Module):
            for is_frozen, frozen in cases(m, base.cell(State.GRADIENT), FrozenAdapter):
                if not _has_new_layers(m, adapted):
                    together = m.logic.all_of(guard, when, is_frozen)
                    m.emit(FrozenAdapterTrained(frozen.scene, together, m.scene(site), frozen.is_loaded))


def _has_new_layers(m: Machine, model: Adapted) -> bool:
    return any(not cases(m, each.value.cell(State.GRADIENT), FrozenAdapter) for each in model.members(m)[1:])


def register(registry: Registry) -> None:
    registry.on(
        Called, _loaded, where=lambda spec: spec.model == "adapted model" and spec.short_name == "from_pretrained"
    )
    registry.on(Called, _stepped, "step", "prepare")
    registry.on(Called, _trained, TRAIN)

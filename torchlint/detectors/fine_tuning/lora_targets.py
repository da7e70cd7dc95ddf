"""LoRA is asked for on layers that the model doesn't have."""

from __future__ import annotations

from torchlint.detectors.conditions import assigned_expression
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value
from torchlint.flow.values.containers import Seq
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.facts.fine_tuning import Architecture, Tuning
from torchlint.library.facts.lookup import cases
from torchlint.library.packages.hub import may_have_layer
from torchlint.library.packages.peft import LoraConfig
from torchlint.library.packages.pretrained import Pretrained


class NoLayerTargeted(Event):
    guard: Guard
    targets: list[str]
    written: Site | None  # the first of them
    architecture: Architecture


def _adapted(m: Machine, event: Called) -> None:
    call = event.call
    if event.name == "add_adapter":
        model, given = event.receiver or UNKNOWN, call.argument(0, "adapter_config")
    else:
        model = call.argument(0, "model")
        given = call.argument(1 if event.name.startswith("peft.") else None, "peft_config")
    if _is_chosen_for_the_model(call.site, call.site.receiver if event.receiver else call.site_of(0, "model")):
        return
    for has_config, config in cases(m, given, LoraConfig):
        for has_targets, targets in m.alternatives(config.cell("target_modules")):
            _check(m, model, m.logic.both(has_config, has_targets), _literals(m, targets), call.site)


def _is_chosen_for_the_model(call: Site, model: Site | None) -> bool:
    """A test that looks at the model, as at its type or its layers, may keep this branch for other architectures."""
    variables = model.code.variables() if model else set()
    tested = (assigned_expression(call.at(node)) for test in call.tests for node in test.node.walk())
    return any(variables & each.code.variables() for each in tested)


def _literals(m: Machine, targets: Value) -> list[Const]:
    """Nothing unless all are known. A string alone is a pattern, and counts if it is a plain name."""
    if isinstance(targets, Const):
        return [targets] if isinstance(targets.value, str) and targets.value.isidentifier() else []
    items, is_exact = targets.elements(m) if isinstance(targets, Seq) else ((), False)
    names = [each for each in items if isinstance(each, Const) and isinstance(each.value, str)]
    return names if is_exact and len(names) == len(items) else []


def _check(m: Machine, given: Value, guard: Guard, targets: list[Const], site: Site) -> None:
    names = [str(each.value) for each in targets]
    for is_the_model, model in cases(m, given, Pretrained) if names else ():
        for when, architecture in cases(m, model.cell(Tuning.LAYERS), Architecture):
            if not any(may_have_layer(architecture.name, each) for each in names):
                together = m.logic.all_of(guard, is_the_model, when)
                m.emit(NoLayerTargeted(m.scene(site), together, names, targets[0].site, architecture))


def register(registry: Registry) -> None:
    registry.on(Called, _adapted, "peft.get_peft_model", "add_adapter", where=lambda spec: spec.model == "trainer")

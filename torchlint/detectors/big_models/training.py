"""A mapped or quantized model that is handed to a trainer, to accelerate or to DDP."""

from __future__ import annotations

from collections.abc import Sequence

from torchlint.detectors.optimizers.steps import HalfParametersScaled
from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, Const, Value, certainty
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, world
from torchlint.library.distributed.parallel import Parallel
from torchlint.library.events import Called
from torchlint.library.facts.big_models import Quantization
from torchlint.library.facts.dtypes import KnownDType
from torchlint.library.facts.gradients import Gradient
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.modules import Module
from torchlint.library.nn.moves import Mapped, mapped_members
from torchlint.library.packages.accelerate import Accelerator
from torchlint.library.packages.pretrained import Pretrained
from torchlint.library.packages.trainers import Trainer, TrainingArguments


class TrainingPrepared(Event):
    """A model was handed to a Trainer or to `Accelerator.prepare`."""

    mapped: Sequence[Mapped]
    quantized: Sequence[tuple[Guard, Quantization]]


class QuantizedModelTrained(Event):
    """A Trainer gets a quantized model with no adapter."""

    guard: Guard
    quantization: Quantization


class SpreadModelDistributed(Event):
    """`accelerator` may show, even later, that it expects several processes."""

    mapped: Sequence[Mapped]
    is_distributed: Guard
    accelerator: Accelerator | None
    raises: bool  # DDP itself takes a split model, unless it is given `device_ids`


def _trainer_made(m: Machine, event: Called) -> None:
    if event.receiver is not None and not isinstance(event.receiver, Trainer):
        return
    call, model = event.call, event.call.argument(0, "model")
    _prepare_for_training(m, model, call)
    _spread_over_processes(m, model, call.site, None)
    trains = m.code(call.site.source).calls("train")
    has_adapter = "peft_config" in call.keywords or bool(call.unseen_keywords)
    for guard, base in cases(m, model, Pretrained) if not has_adapter else ():
        if base.is_unmodified and State.EXTENDED not in base.cells:
            for when, quantization in cases(m, base.cell(State.QUANTIZATION), Quantization):
                m.emit(QuantizedModelTrained(m.scene(call.site), m.logic.both(guard, when), quantization))
            for settings_guard, settings in cases(m, call.argument(1, "args"), TrainingArguments) if trains else ():
                _notice_half_precision(m, base, guard, m.logic.both(settings_guard, settings.scales), call.site)


def _prepared(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Accelerator):
        for value in event.call.positional:
            _prepare_for_training(m, value, event.call)
            _spread_over_processes(m, value, event.call.site, event.receiver)


def _wrapped(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Parallel):
        _spread_over_processes(m, event.receiver.wrapped, event.call.site, None, event.call)


def _prepare_for_training(m: Machine, model: Value, call: Call) -> None:
    for guard, module in cases(m, model, Module):
        with m.assuming(guard):
            members = module.members(m)
            quantized = [
                (m.logic.both(member.guard, when), quantization)
                for member in members
                for when, quantization in cases(m, member.value.cell(State.QUANTIZATION), Quantization)
            ]
            # accelerate reads the map off the model that it is given, and only a wrapper hands that on.
            mapped = [each for each in mapped_members(m, members) if each.relation != "parent"]
            m.emit(TrainingPrepared(m.scene(call.site), mapped, quantized))


def _notice_half_precision(m: Machine, model: Module, guard: Guard, scales: Guard, site: Site) -> None:
    for when, dtype in (
        cases(m, model.cell(State.DTYPE), KnownDType) if isinstance(model.cell(State.GRADIENT), Gradient) else ()
    ):
        if dtype.name == "float16":
            m.emit(HalfParametersScaled(m.scene(site), m.logic.both(guard, when), scales, dtype))


def _spread_over_processes(
    m: Machine, model: Value, site: Site, accelerator: Accelerator | None, ddp: Call | None = None
) -> None:
    has_group = ALWAYS if ddp else m.when(world(m).cell(State.BACKEND), lambda each: certainty(isinstance(each, Const)))
    for guard, module in cases(m, model, Module):
        with m.assuming(guard):
            if mapped := [each for each in mapped_members(m, module.members(m)) if each.dispatch.prefers_first_gpu]:
                m.emit(
                    SpreadModelDistributed(
                        m.scene(site),
                        mapped,
                        has_group,
                        accelerator,
                        not ddp or ddp.named("device_ids") is not ABSENT,
                    )
                )


def register(registry: Registry) -> None:
    registry.on(Called, _trainer_made, "__init__", where=lambda spec: spec.model == "trainer")
    registry.on(Called, _prepared, "prepare", "prepare_model")
    registry.on(Called, _wrapped, "__init__")

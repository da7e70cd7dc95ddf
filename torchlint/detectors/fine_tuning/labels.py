"""A loss is wanted of a model that computes none."""

from __future__ import annotations

from torchlint.detectors.fine_tuning.runs import is_of_transformers, model_site, trained_models, trainer_of
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.facts.fine_tuning import Architecture, Tuning
from torchlint.library.facts.lookup import cases
from torchlint.library.packages.pretrained import LOSS_USED, MissingLoss
from torchlint.library.packages.trainers import TRAIN


class LossMissing(Event):
    """The scene is where it is used."""

    guard: Guard
    cause: Site  # the run without labels, or where the model without a head is made
    has_a_head: bool


def _used(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, MissingLoss):
        m.emit(LossMissing(m.scene(event.call.site), ALWAYS, event.receiver.run, has_a_head=True))


def _trained(m: Machine, event: Called) -> None:
    trainer = trainer_of(event)
    if is_of_transformers(trainer) and trainer.arguments.named("compute_loss_func") is ABSENT:
        for guard, model in trained_models(m, trainer):
            for when, _ in cases(m, model.cell(Tuning.LAYERS), Architecture) if model.origin.head == "none" else ():
                scene = m.scene(model_site(trainer))
                m.emit(LossMissing(scene, m.logic.both(guard, when), model.site, has_a_head=False))


def register(registry: Registry) -> None:
    registry.on(Called, _used, LOSS_USED, "backward")
    registry.on(Called, _trained, TRAIN)

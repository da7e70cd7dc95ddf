"""What a pretrained model is run on, and what a trainer holds."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, Value
from torchlint.library.events import Called, Written
from torchlint.library.packages.pretrained import Pretrained, pretrained_members
from torchlint.library.packages.trainers import LibraryTrainer

RUNS = ("forward", "generate")


def ids_of(call: Call) -> Written:
    name = "inputs" if "inputs" in call.keywords else "input_ids"
    return call.argument(0, name), call.site_of(0, name)


def library_model(event: Called) -> Pretrained | None:
    """The receiver, where its `forward` is the library's own."""
    model = event.receiver
    return model if isinstance(model, Pretrained) and not model.cls and event.name not in model.cells else None


def trainer_of(event: Called) -> LibraryTrainer:
    assert isinstance(event.receiver, LibraryTrainer)
    return event.receiver


def trained_models(m: Machine, trainer: LibraryTrainer) -> list[tuple[Guard, Pretrained]]:
    return pretrained_members(m, trainer.arguments.argument(0, "model"))


def tokenizer_of(trainer: LibraryTrainer) -> Value:
    given = trainer.arguments.argument(5, "processing_class")
    return trainer.arguments.keywords.get("tokenizer", ABSENT) if given is ABSENT else given


def is_of_transformers(trainer: LibraryTrainer) -> bool:
    """Those of trl prepare the data and compute the loss in their own ways."""
    return trainer.spec.name.startswith("transformers.")


def model_site(trainer: LibraryTrainer) -> Site:
    return trainer.arguments.site_of(0, "model") or trainer.arguments.site

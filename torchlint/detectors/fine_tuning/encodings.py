"""All that a tokenizer gave, where a model takes only the ids."""

from __future__ import annotations

from torchlint.detectors.fine_tuning.runs import RUNS, ids_of, library_model
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State
from torchlint.library.events import Called
from torchlint.library.facts.lookup import cases
from torchlint.library.packages.tokenizers import Encoding


class EncodingGivenAsIds(Event):
    guard: Guard
    made: Site
    written: Site | None
    was_a_tensor: bool


def _run(m: Machine, event: Called) -> None:
    model = library_model(event)
    if model is None or State.HOOKED in model.cells or (model.origin.may_be_remote and model.origin.head != "causal"):
        return
    given, written = ids_of(event.call)
    for guard, encoding in cases(m, given, Encoding):
        if not encoding.is_inspected:
            m.emit(EncodingGivenAsIds(m.scene(event.call.site), guard, encoding.site, written, encoding.was_a_tensor))


def register(registry: Registry) -> None:
    registry.on(Called, _run, *RUNS)

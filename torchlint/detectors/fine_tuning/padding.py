"""Padding with no token to pad with, and padding on the side where generation goes on."""

from __future__ import annotations

from torchlint.detectors.fine_tuning.runs import (
    ids_of,
    is_of_transformers,
    library_model,
    model_site,
    tokenizer_of,
    trained_models,
    trainer_of,
)
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import ALWAYS, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, TRUE, UNKNOWN, Value
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.facts.fine_tuning import Encoded, NoPadToken, RightPadding, Tuning
from torchlint.library.facts.lookup import cases
from torchlint.library.packages.hub import known_checkpoint
from torchlint.library.packages.pretrained import Pretrained
from torchlint.library.packages.tokenizers import TOKENIZE, Collator, Tokenizer, encodings_of
from torchlint.library.packages.trainers import TRAIN, TrainingArguments


class PadTokenNeeded(Event):
    guard: Guard
    note: Note
    is_of_the_model: bool = False  # a classifier needs its id, to find the last token of each row


class GeneratedAfterPadding(Event):
    guard: Guard
    side: RightPadding
    encoded: Site


def _tokenized(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Encoded) and event.receiver.may_pad:
        _pad_with(m, event.receiver.tokenizer, ALWAYS, event.call.site)


def _pad_with(m: Machine, given: Value, guard: Guard, site: Site) -> None:
    for when, tokenizer in cases(m, given, Tokenizer):
        for lacks, missing in cases(m, tokenizer.cell(Tuning.PAD_TOKEN), NoPadToken):
            m.emit(PadTokenNeeded(m.scene(site), m.logic.all_of(guard, when, lacks), missing.note))


def _collate_with(m: Machine, given: Value, site: Site) -> None:
    for guard, collator in cases(m, given, Collator):
        _pad_with(m, collator.cell("tokenizer"), guard, site)


def _loader_made(m: Machine, event: Called) -> None:
    site = event.call.site
    file = m.code(site.source)
    if not (file.accesses("pad_token", "pad_token_id") or file.calls("add_special_tokens")):  # it pads only later
        _collate_with(m, event.call.named("collate_fn"), event.call.site_named("collate_fn") or site)


def _trained(m: Machine, event: Called) -> None:
    trainer = trainer_of(event)
    if not is_of_transformers(trainer):
        return
    call = trainer.arguments
    collator = call.argument(2, "data_collator")
    _collate_with(m, collator, call.site_of(2, "data_collator") or call.site)
    if collator is ABSENT:
        _pad_with(m, tokenizer_of(trainer), ALWAYS, call.site)
    settings = m.narrow(call.argument(1, "args"))
    size = settings.batch_size if isinstance(settings, TrainingArguments) else UNKNOWN
    # A trainer that gets the tokenizer may copy its pad token into the model.
    if tokenizer_of(trainer) is ABSENT and (size is ABSENT or m.constant(size) not in (1, UNKNOWN)):
        for guard, model in trained_models(m, trainer):
            _classify_batch(m, model, guard, model_site(trainer))


def _run(m: Machine, event: Called) -> None:
    if model := library_model(event):
        for guard, encoded in encodings_of(m, ids_of(event.call)[0]):
            if encoded.has_several_rows:
                _classify_batch(m, model, guard, event.call.site)


def _classify_batch(m: Machine, model: Pretrained, guard: Guard, site: Site) -> None:
    if model.origin.head == "sequence" and model.cell(Tuning.OWN_CONFIG) is TRUE:
        for when, name in m.alternatives(model.origin.checkpoint):
            if (known := known_checkpoint(name)) and known.lacks_pad_token:
                note = Note(model.site, f"the configuration of `{known.name}` has no `pad_token_id`")
                m.emit(PadTokenNeeded(m.scene(site), m.logic.both(guard, when), note, is_of_the_model=True))


def _generated(m: Machine, event: Called) -> None:
    model = library_model(event)
    for guard, encoded in encodings_of(m, ids_of(event.call)[0]) if model and model.origin.head == "causal" else ():
        for when, side in cases(m, encoded.side, RightPadding) if encoded.is_padded else ():
            m.emit(GeneratedAfterPadding(m.scene(event.call.site), m.logic.both(guard, when), side, encoded.site))


def register(registry: Registry) -> None:
    registry.on(Called, _tokenized, TOKENIZE)
    registry.on(Called, _loader_made, "torch.utils.data.DataLoader")
    registry.on(Called, _trained, TRAIN)
    registry.on(Called, _run, "forward")
    registry.on(Called, _generated, "generate")

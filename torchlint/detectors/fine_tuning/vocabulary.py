"""Tokens that a tokenizer has gained, and the embeddings of its model haven't."""

from __future__ import annotations

from torchlint.detectors.fine_tuning.runs import RUNS, ids_of, library_model, trained_models, trainer_of
from torchlint.flow.events import Event, Scene, Site
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, TRUE, Obj, certainty
from torchlint.flow.values.comparisons import compare
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import world
from torchlint.library.events import Called
from torchlint.library.facts.fine_tuning import AddedTokens, Tuning
from torchlint.library.facts.lookup import cases
from torchlint.library.packages.accelerate import Accelerator
from torchlint.library.packages.hub import known_checkpoint
from torchlint.library.packages.pretrained import Pretrained, pretrained_members
from torchlint.library.packages.tokenizers import encodings_of
from torchlint.library.packages.trainers import TRAIN


class TokensOutgrewEmbeddings(Event):
    """The scene is where the tokens are added."""

    use: Scene
    added: Guard
    unresized: Guard  # the model is from the tokenizer's checkpoint, and as it was loaded
    model: Site
    is_only_padding: bool
    is_certain: bool  # the tokens are known to be new, and the model to have no rows to spare


def _run(m: Machine, event: Called) -> None:
    model, (ids, _) = library_model(event), ids_of(event.call)
    if model is None or ids is ABSENT:
        return
    for guard, added in _added_tokens(m):
        if sources := encodings_of(m, ids):
            own = [(when, each) for when, each in sources if each.tokenizer is added.tokenizer]
            has_them = m.logic.any_of(*(when for when, each in own if each.is_padded or not added.is_only_padding))
        else:
            has_padded = isinstance(added.tokenizer, Obj) and added.tokenizer.cell(Tuning.HAS_PADDED) is TRUE
            has_them = certainty(has_padded or not added.is_only_padding)
        _check(m, guard, added, has_them, model, event.call.site)


def _trained(m: Machine, event: Called) -> None:
    for guard, added in _added_tokens(m):
        for when, model in trained_models(m, trainer_of(event)):
            _check(m, guard, added, when, model, event.call.site)


def _prepared(m: Machine, event: Called) -> None:
    site = event.call.site
    if isinstance(event.receiver, Accelerator) and not m.code(site.source).calls("resize_token_embeddings"):
        for guard, added in _added_tokens(m):
            for when, model in (each for given in event.call.positional for each in pretrained_members(m, given)):
                _check(m, guard, added, when, model, site)


def _added_tokens(m: Machine) -> list[tuple[Guard, AddedTokens]]:
    return cases(m, world(m).cell(Tuning.ADDED_TOKENS), AddedTokens)


def _check(m: Machine, guard: Guard, added: AddedTokens, is_used: Guard, model: Pretrained, site: Site) -> None:
    if is_used == NEVER or model.cell(Tuning.OWN_VOCABULARY) is not TRUE:
        return
    is_its_own = compare(m, added.checkpoint, "==", model.origin.checkpoint)
    for when, name in m.alternatives(added.checkpoint):
        known = known_checkpoint(name)
        if known.has_no_spare_embedding if known else _may_lack_them(added, model):
            unresized = m.logic.all_of(is_used, is_its_own, when)
            is_certain = known is not None and added.are_literal
            m.emit(
                TokensOutgrewEmbeddings(
                    added.scene, m.scene(site), guard, unresized, model.site, added.is_only_padding, is_certain
                )
            )


def _may_lack_them(added: AddedTokens, model: Pretrained) -> bool:
    """An encoder's vocabulary has its pad token already."""
    return model.origin.head == "causal" or not added.is_only_padding


def register(registry: Registry) -> None:
    registry.on(Called, _run, *RUNS)
    registry.on(Called, _trained, TRAIN)
    registry.on(Called, _prepared, "prepare")

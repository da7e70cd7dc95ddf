"""A script that trains from random weights, and in which nothing sets a seed."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Action, Timeline, identity
from torchlint.library.core.world import State
from torchlint.library.events import review
from torchlint.library.nn.layers import Layer
from torchlint.library.training.optimizers import Optimizer, optimizer_steps, stepped
from torchlint.source.references import imported_names

# In a library's names, as in `seed_everything`.
_SEEDING = re.compile("(?i)seed|set_rng_state|determinis")
_STARTS_CONSTANT = ("Norm", "PReLU")


class TrainedUnseeded(Event):
    layer: Site


def _unseeded(timeline: Timeline) -> Iterator[Event]:
    for step in optimizer_steps(timeline):
        optimizer = stepped(step)
        if isinstance(optimizer, Optimizer) and _is_run_by_the_script(step) and (layer := _random_layer(optimizer)):
            if not _may_seed(timeline.m):
                yield TrainedUnseeded(step.scene, layer.site)
            return


def _is_run_by_the_script(step: Action) -> bool:
    """A function that only others call may have been seeded by them."""
    source, node = (*step.scene.callers, step.site)[0]
    return source.scope(node) is source.module


def _random_layer(optimizer: Optimizer) -> Layer | None:
    if any(State.LOADED in getattr(identity(each), "cells", ()) for each in optimizer.models):
        return None
    layers = (each for each in optimizer.holders if isinstance(each, Layer) and State.LOADED not in each.cells)
    return next((each for each in layers if not any(word in each.kind for word in _STARTS_CONSTANT)), None)


def _may_seed(m: Machine) -> bool:
    for source in dict.fromkeys((m.source, *(scope.source for scope in m.importer.scopes))):
        names = imported_names(source, _SEEDING)
        is_called = any(m.importer.resolver.origins(source, each) for each in names)
        if is_called or m.code(source).calls("manual_seed", "seed") or m.code(source).passes("seed"):
            return True
    return False


def register(registry: Registry) -> None:
    review(registry, _unseeded)

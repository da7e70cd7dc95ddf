"""Every detector, in the order in which they are told of an event."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from torchlint.detectors.advice import formulas, fresh_moves, hot_loops, inference, loader_speed, seeds
from torchlint.detectors.api import uses
from torchlint.detectors.autograd import (
    activations,
    backward,
    buffers,
    contexts,
    dropout,
    losses,
    modes,
    unseen_switches,
)
from torchlint.detectors.big_models import empty_weights, moves, pipelines, training
from torchlint.detectors.checkpoints import best_weights, live_model, loads, map_location, resuming, same_run, saves
from torchlint.detectors.devices import (
    availability,
    comparisons,
    conversions,
    cpu_arguments,
    distant_operands,
    distant_reads,
    half_fetched_results,
    hard_coded_cuda,
    host_reads,
    invalid_devices,
    mismatches,
    mps,
    offers,
    refused_devices,
    stray_tensors,
    unmoved_models,
)
from torchlint.detectors.distributed import (
    collectives,
    local_rank,
    prepared_models,
    process_group,
    ranks,
    samplers,
    shared_gpu,
    skipped_batches,
    unused_layers,
    whole_dataset,
    workers,
    wrappers,
)
from torchlint.detectors.fine_tuning import registration as fine_tuning
from torchlint.detectors.modules import assignments, discarded, dtypes, fresh_layers, identities, refusals, structure
from torchlint.detectors.optimizers import (
    accumulation,
    clearing,
    parameters,
    periodic_steps,
    scalers,
    schedule_units,
    schedulers,
    step_order,
    steps,
)
from torchlint.flow.entry_points.exploring import Watcher, explore
from torchlint.flow.events import Analysis
from torchlint.flow.imports.resolution import Resolver
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import depends_on_specs
from torchlint.library.dispatch.assembly import new_library, register_models
from torchlint.source.parsing import Source

_configured: list[Callable[[Registry], None]] = []


def use_detectors(registrations: Sequence[Callable[[Registry], None]]) -> None:
    """A configuration's own, which are told after the others, until the next call."""
    _configured[:] = registrations
    full_registry.cache_clear()


@depends_on_specs
@cache
def full_registry() -> Registry:
    registry = Registry()
    register_models(registry)
    for module in (
        *(invalid_devices, mismatches, hard_coded_cuda, offers, conversions, host_reads, availability, comparisons),
        *(cpu_arguments, half_fetched_results, distant_operands, unmoved_models, stray_tensors, mps, refused_devices),
        distant_reads,
        *(moves, empty_weights, training, pipelines, fine_tuning),
        *(map_location, same_run, saves, loads, resuming, best_weights, live_model),
        *(steps, parameters, clearing, step_order, accumulation, periodic_steps, scalers, schedulers, schedule_units),
        *(backward, contexts, modes, unseen_switches, dropout, activations, losses, buffers),
        *(dtypes, refusals, assignments, structure, fresh_layers, discarded, identities),
        *(local_rank, ranks, collectives, wrappers, samplers, workers),
        *(skipped_batches, whole_dataset, unused_layers, shared_gpu, process_group, prepared_models),
        uses,
        *(inference, hot_loops, fresh_moves, loader_speed, formulas, seeds),
    ):
        module.register(registry)
    for register in _configured:
        register(registry)
    return registry


def analyze(source: Source, resolver: Resolver, watcher: Watcher | None = None) -> Analysis:
    return explore(source, new_library(full_registry()), resolver, watcher)

"""Every detector, in the order in which they are told of an event."""

from __future__ import annotations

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
from torchlint.detectors.checkpoints import best_weights, loads, map_location, same_run, saves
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
    stray_tensors,
    unmoved_models,
)
from torchlint.detectors.distributed import collectives, local_rank, prepared_models, ranks, samplers, workers, wrappers
from torchlint.detectors.fine_tuning import registration as fine_tuning
from torchlint.detectors.modules import assignments, dtypes, identities, structure
from torchlint.detectors.optimizers import accumulation, clearing, parameters, scalers, schedulers, step_order, steps
from torchlint.flow.entry_points.exploring import Watcher, explore
from torchlint.flow.events import Analysis
from torchlint.flow.imports.resolution import Resolver
from torchlint.library.core.registry import Registry
from torchlint.library.dispatch.assembly import new_library, register_models
from torchlint.source.parsing import Source


@cache
def full_registry() -> Registry:
    registry = Registry()
    register_models(registry)
    for module in (
        *(invalid_devices, mismatches, hard_coded_cuda, offers, conversions, host_reads, availability, comparisons),
        *(cpu_arguments, half_fetched_results, distant_operands, unmoved_models, stray_tensors, mps),
        *(moves, empty_weights, training, pipelines, fine_tuning),
        *(map_location, same_run, saves, loads, best_weights),
        *(steps, parameters, clearing, step_order, accumulation, scalers, schedulers),
        *(backward, contexts, modes, dropout, activations, losses),
        *(dtypes, assignments, structure),
        *(local_rank, ranks, collectives, wrappers, samplers, workers),
        *(distant_reads, prepared_models, unseen_switches, buffers, identities),
        uses,
        *(inference, hot_loops, fresh_moves, loader_speed, formulas, seeds),
    ):
        module.register(registry)
    return registry


def analyze(source: Source, resolver: Resolver, watcher: Watcher | None = None) -> Analysis:
    return explore(source, new_library(full_registry()), resolver, watcher)

"""Puts the library together."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from torchlint.flow.execution.builtins import BUILTIN_MODELS
from torchlint.flow.library import Library
from torchlint.flow.values.external import External
from torchlint.library.checkpoints import files, paths, state_dicts
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import depends_on_specs
from torchlint.library.core.world import World
from torchlint.library.dispatch import calls, entry_points, names, project_code, results, unknowns
from torchlint.library.distributed import collectives, parallel, ranks
from torchlint.library.nn import containers, layers, losses, modes, moves, wrappers
from torchlint.library.packages import (
    accelerate,
    argparse_options,
    dataclass_settings,
    deepspeed,
    environment,
    fabric,
    lightning,
    matplotlib,
    peft,
    pretrained,
    quantization,
    timm,
    tokenizers,
    torchvision,
    tqdm,
    trainers,
)
from torchlint.library.tensor import arrays, autograd, contexts, devices, dtypes, factories, functions, methods
from torchlint.library.training import (
    data_loaders,
    datasets,
    optimizers,
    parameter_lists,
    scalers,
    schedulers,
    staleness,
)


def register_models(registry: Registry) -> None:
    """Layer by layer, from the bottom. Subscribers to one event run in this order, and before any detector."""
    for name, model in BUILTIN_MODELS.items():
        registry.function(model, name)
    registry.function(lambda m, call: External("logging.Logger"), "logging.getLogger")
    for module in (
        *(dtypes, devices, arrays, autograd, contexts, methods, factories, functions),
        *(layers, containers, losses, moves, modes, wrappers),
        *(parameter_lists, optimizers, staleness, scalers, schedulers, datasets, data_loaders),
        *(paths, state_dicts, files),
        *(ranks, collectives, parallel),
        *(quantization, pretrained, tokenizers, trainers, accelerate, peft, deepspeed, lightning, fabric),
        *(torchvision, timm, tqdm, matplotlib, argparse_options, environment, dataclass_settings),
        results,
    ):
        module.register(registry)


@cache
def modelled_names() -> frozenset[str]:
    """The functions and methods that have a model in Python."""
    registry = Registry()
    register_models(registry)
    return frozenset(registry.modelled_names())


@depends_on_specs
@cache
def models_with(register_detector: Callable[[Registry], None]) -> Registry:
    """For an analysis of another file that needs only one detector."""
    registry = Registry()
    register_models(registry)
    register_detector(registry)
    return registry


def new_library(registry: Registry) -> Library:
    """For one analysis."""
    return Library(World(registry), names, calls, project_code, unknowns, entry_points)

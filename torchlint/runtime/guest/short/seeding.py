"""Gives every run of a program the same random numbers, also from generators that it makes with no seed."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from ..patching import when_imported, wrap

_RANK = os.environ.get("RANK", "")
_SEED = int(_RANK) if _RANK.isdigit() else 0  # unseeded ranks differ from each other
_entropy = random.Random(_SEED)


def install() -> None:
    random.seed(_SEED)
    torch.manual_seed(_SEED)
    wrap(random.Random, "seed", _seed_generator)
    wrap(random, "seed", lambda seed, a=None, *args, **kwargs: seed(_given_or_next(a), *args, **kwargs))
    for owner in (torch, torch.random):
        wrap(owner, "seed", lambda _: torch.manual_seed(_given_or_next(None)).initial_seed())
    when_imported("numpy.random", _seed_numpy)
    if hasattr(os, "register_at_fork"):  # each worker gets a stream of its own
        os.register_at_fork(
            after_in_parent=_entropy.random, after_in_child=lambda: _entropy.seed(_entropy.getrandbits(64))
        )


def _given_or_next(seed: Any) -> Any:
    return _entropy.getrandbits(63) if seed is None else seed


def _seed_generator(seed: Callable[..., None], generator: Any, a: Any = None, *args: Any, **kwargs: Any) -> None:
    seed(generator, _given_or_next(a), *args, **kwargs)


def _seed_numpy(module: ModuleType) -> None:
    module.seed(_SEED)
    module.bit_generator.randbits = _entropy.getrandbits  # where every unseeded generator gets its entropy

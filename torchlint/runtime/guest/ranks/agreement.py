"""Records fingerprints of the first batches and weights of a data-parallel model, which torchlint compares by rank."""

from __future__ import annotations

import weakref
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_flatten

from .. import frames
from ..journal import Journal
from ..patching import when_imported, wrap
from ..protocol import Line
from ..tensors import is_compiling

_BATCHES = 8
_STEPS = 4
_MOST_VALUES = 2**16  # of each tensor, spread evenly


def install(journal: Journal) -> None:
    if not (dist.is_available() and hasattr(torch.optim.Optimizer, "register_step_pre_hook")):
        return
    watcher = _Watcher(journal)
    wrap(torch.nn.parallel.DistributedDataParallel, "__init__", watcher.wrap_model)
    wrap(torch.nn.parallel.DistributedDataParallel, "forward", partial(watcher.forward, _size_of_the_group))
    when_imported("torch.distributed.fsdp", watcher.watch_fsdp)


class _Watcher:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._models: list[tuple[weakref.ref[Any], Line | None]] = []
        self._steps: Counter[int] = Counter()
        self._batches = self._depth = 0

    def wrap_model(self, initialize: Callable[..., None], model: Any, *args: Any, **kwargs: Any) -> None:
        initialize(model, *args, **kwargs)
        if not self._models:
            from torch.optim.optimizer import register_optimizer_step_pre_hook

            register_optimizer_step_pre_hook(self._before_step)
        self._models.append((weakref.ref(model), frames.current_line()))

    def watch_fsdp(self, fsdp: Any) -> None:
        wrap(fsdp.FullyShardedDataParallel, "forward", partial(self.forward, _size_of_the_group))
        if hasattr(fsdp, "FSDPModule"):  # `fully_shard` puts this class in front of the module's own
            call = partial(self.forward, _size_of_the_mesh, lambda *a, **k: torch.nn.Module.__call__(*a, **k))
            fsdp.FSDPModule.__call__ = lambda *args, **kwargs: call(*args, **kwargs)

    def forward(
        self, size: Callable[[Any], int], run: Callable[..., Any], model: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        if is_compiling() or self._batches >= _BATCHES:
            return run(model, *args, **kwargs)
        if not self._depth and model.training and torch.is_grad_enabled() and size(model) > 1:
            self._batches += 1
            with suppress(RuntimeError, TypeError):  # tensors with no plain values
                leaves = tree_flatten([dict(e) if hasattr(e, "keys") else e for e in (*args, *kwargs.values())])[0]
                values = [_sample(each).tolist() for each in leaves if isinstance(each, torch.Tensor)]
                is_whole = all(isinstance(e, (torch.Tensor, bool, int, float, str, type(None))) for e in leaves)
                others = [each for each in leaves if not isinstance(each, torch.Tensor)]
                if values and is_whole:
                    fingerprint = zlib.crc32(repr((values, others)).encode())
                    self._journal.write("batch", fingerprint=fingerprint, line=frames.current_line())
        self._depth += 1
        try:
            return run(model, *args, **kwargs)
        finally:
            self._depth -= 1

    def _before_step(self, optimizer: Any, *_: Any) -> None:
        """Before the step, since a sharded optimizer shares its results only after its own."""
        for number, (reference, wrapped_at) in enumerate(self._models):
            model = reference()
            if model is None or self._steps[number] >= _STEPS or is_compiling():
                continue
            if _lets_ranks_differ(model):
                self._steps[number] = _STEPS
                continue
            stepped = {id(each) for group in optimizer.param_groups for each in group["params"]}
            shared = {n: p for n, p in model.module.named_parameters() if n not in model.parameters_to_ignore}
            if any(id(each) in stepped for each in shared.values()):
                self._steps[number] += 1
                with suppress(RuntimeError, TypeError):
                    sums = {name: _weighted_sum(each) for name, each in shared.items() if each.requires_grad}
                    ranks = dist.get_process_group_ranks(model.process_group)
                    where = {"line": frames.current_line(), "wrapped_at": wrapped_at}
                    self._journal.write("weights", model=f"{number} {ranks} {self._steps[number]}", sums=sums, **where)


def _size_of_the_group(model: Any) -> int:
    return int(model.process_group.size())


def _size_of_the_mesh(model: Any) -> int:
    return max((each.device_mesh.size(0) for each in model.parameters() if hasattr(each, "device_mesh")), default=1)


def _lets_ranks_differ(model: Any) -> bool:
    """Local SGD steps under `no_sync`, or with a communication hook that leaves the gradients unshared."""
    return bool(getattr(model, "_comm_hooks", None) or not model.require_backward_grad_sync)


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise TypeError("reading a distributed tensor may itself be a collective")
    flat = tensor.detach().flatten()
    return flat[:: len(flat) // _MOST_VALUES | 1]


def _weighted_sum(tensor: torch.Tensor) -> float:
    return float(_sample(tensor).abs().cpu().double().cumsum(0).sum())

"""Records the numbers by which two runs are compared."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from .. import frames
from ..patching import wrap
from ..protocol import Report

_SIGNS = torch.randint(2, (4093,), generator=torch.Generator().manual_seed(0), dtype=torch.float64) * 2 - 1
_BLOCK = 256 * len(_SIGNS)  # a language model's logits are too large to copy whole
_MAX_DEPTH = 8


class Observer:
    def __init__(self, report: Report) -> None:
        self._report = report
        wrap(torch, "save", self._save)
        wrap(logging.Logger, "handle", self._log)

    def losses(self, value: Any) -> None:
        self._report.observed.setdefault("losses", []).extend(float(each.double().sum()) for each in _values_in(value))

    def tensors(self, kind: str, value: Any) -> None:
        """Two numbers stand for all the values: their norm, and a projection that a change to any of them moves."""
        squares = projection = 0.0
        is_empty = True
        for block in (block for values in _values_in(value) for block in values.split(_BLOCK)):
            finite = block.double().nan_to_num(nan=1.5, posinf=2.5, neginf=-2.5)  # or one of these hides the rest
            squares += float(finite.dot(finite))
            whole = len(finite) - len(finite) % len(_SIGNS)
            projection += float(finite[:whole].view(-1, len(_SIGNS)).sum(0).dot(_SIGNS))
            projection += float(finite[whole:].dot(_SIGNS[: len(finite) - whole]))
            is_empty = False
        if not is_empty:  # the projection is put beside the norm, as a number near zero has no relative error
            self._report.observed.setdefault(kind, []).extend([squares**0.5, 4 * squares**0.5 + projection])

    def _save(self, save: Callable[..., None], obj: Any, *args: Any, **kwargs: Any) -> None:
        save(obj, *args, **kwargs)
        if not (torch.is_storage(obj) or kwargs.get("_use_new_zipfile_serialization") is False):  # not plain pickling
            self.tensors("saved tensors", obj)

    def _log(self, handle: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
        if frames.is_users(record.pathname):
            with suppress(Exception):  # logging forgives a wrong format too
                self._report.logged.append(record.getMessage())
        handle(logger, record)


def _values_in(value: Any, depth: int = 0) -> Iterator[torch.Tensor]:
    """Flat, and on the CPU."""
    if isinstance(value, torch.Tensor):
        with suppress(RuntimeError, TypeError):  # it is being traced or batched, and has no values
            if type(value) in (torch.Tensor, torch.nn.Parameter) and not (value.is_meta or torch.jit.is_tracing()):
                plain = (value.dequantize() if value.is_quantized else value.detach()).cpu()
                plain = plain if plain.layout == torch.strided else plain.coalesce().values()
                plain = (torch.view_as_real(plain.resolve_conj()) if plain.is_complex() else plain).flatten()
                plain[:1].tolist()
                yield plain
    elif depth < _MAX_DEPTH:
        if isinstance(value, torch.nn.Module):
            value = list(value.parameters())
        parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, (list, tuple)) else ()
        for part in parts:
            yield from _values_in(part, depth + 1)

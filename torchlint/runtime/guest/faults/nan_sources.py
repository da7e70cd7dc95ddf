"""Remembers which operation made each NaN or infinity, forward and backward. Most are masks, and never matter."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..protocol import Line
from ..tensors import tensors_in
from .events import Check, Operation
from .shield import shielded, uncompiled
from .values import has_nan, is_finite, node_of
from .watch import Watch

_OPERATIONS = 30_000
_ELEMENTS = 2 * 10**9
_VIEWS = frozenset(
    "view view_as reshape flatten getitem t T transpose permute squeeze unsqueeze expand split chunk".split()
)
# Their derivatives aren't finite everywhere that their values are.
_STEEP = frozenset(
    "sqrt rsqrt pow rpow log log2 log10 log1p div truediv rdiv rtruediv reciprocal exp acos asin acosh atanh atan2 "
    "arccos arcsin norm std std_mean hypot angle xlogy logsumexp logit svd linalg_svd linalg_eigh linalg_eig "
    "linalg_norm linalg_vector_norm cdist pdist cumprod prod kl_div normalize cosine_similarity ctc_loss".split()
)


class Source(NamedTuple):
    line: Line | None
    operation: str  # empty if it came with the data
    is_nan: bool
    infinity: Source | None = None  # that it was made from


class Sources(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.in_backward: Source | None = None  # since the last step
        self.last_scalar: Source | None = None  # if the latest number with a graph isn't finite
        self._sources: dict[int, Source] = {}  # by tensor
        self._operations = self._elements = 0
        self._is_on = True
        watch.listen(self)

    def of(self, tensor: Tensor) -> Source | None:
        if not self._is_on:
            return None
        known = self._sources.get(id(tensor)) or self._sources.get(id(tensor._base))
        origin = self.watch.origin(tensor)
        kind = "weights" if isinstance(tensor, nn.Parameter) else ""
        return known or Source(next(iter(origin.made), origin.computed), kind, has_nan(tensor))

    def operation(self, operation: Operation) -> None:
        name, args, kwargs, result, line = operation
        for tensor in [result] if isinstance(result, Tensor) else tensors_in(result)[:2]:
            is_in_place = bool(args) and tensor is args[0]
            earlier = self._sources.pop(id(tensor), None) if self._sources else None
            if not tensor.is_floating_point() or "empty" in name or (tensor._base is not None and name in _VIEWS):
                continue
            self._operations += 1
            self._elements += tensor.numel()
            is_sound = is_finite(tensor)
            if not is_sound:
                inputs = [each for each in tensors_in((*args, *kwargs.values())) if each is not tensor]
                self._sources[id(tensor)] = self._source(operation, tensor, inputs, earlier if is_in_place else None)
            if node := node_of(tensor):
                if not tensor.dim():
                    self.last_scalar = self._sources.get(id(tensor))
                if not is_sound or name.rstrip("_") in _STEEP:
                    node.register_hook(partial(self._hook, self._sources.get(id(tensor)), name, line))
        if self._operations > _OPERATIONS or self._elements > _ELEMENTS:
            self._is_on, self._sources, self.last_scalar = False, {}, None
            self.watch.listen(self, False)

    def _source(self, operation: Operation, tensor: Tensor, inputs: list[Tensor], earlier: Source | None) -> Source:
        sources = list(filter(None, [earlier, *(self.of(each) for each in inputs if not is_finite(each))]))
        is_nan = has_nan(tensor)
        if inherited := next((each for each in sources if each.is_nan or not is_nan), None):
            return inherited._replace(line=inherited.line or operation.line)  # a loader's worker has no lines
        if not inputs and not (operation.args and operation.args[0] is tensor) and is_nan:
            return Source(operation.line, "", True)
        return Source(operation.line, operation.name, is_nan, next(iter(sources), None))

    @uncompiled
    def _hook(self, forward: Source | None, name: str, line: Line | None, results: Any, gradients: Any) -> None:
        if self.in_backward is None:
            shielded(self._check_backward, forward, name, line, results, gradients)

    def _check_backward(
        self, forward: Source | None, name: str, line: Line | None, results: Any, gradients: Any
    ) -> None:
        if not all(map(is_finite, results)) and all(map(is_finite, gradients)):
            self.in_backward = Source(line, name, any(map(has_nan, results)), forward)

    def before_call(self, call: object) -> None:
        self.last_scalar = None

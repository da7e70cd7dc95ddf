"""What CUDA's kernels do and the CPU's don't."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..protocol import CannotSimulate
from ..tensors import tensors_in
from . import generators, sync_batch_norm
from .checks import has_cuda_kernel

Kernel = Callable[[torch.device, Any, Any, Any], Any]  # of the GPU, the operator, and its arguments

_HALVES = (torch.float16, torch.bfloat16)
# CUDA accumulates these in float32 too, and most CPUs take many times longer in half precision.
_PRODUCTS = frozenset("mm addmm bmm baddbmm convolution convolution_backward".split())
# In half precision only CUDA has these. tests/runtime/operator_sweep.py finds them.
_HALF_ONLY_ON_CUDA = frozenset("".split())


@functools.lru_cache(maxsize=None)
def kernel_for(operator: Any) -> Kernel | None:
    """None where the CPU's kernel stands for CUDA's as it is."""
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    name, overload = operator.overloadpacket.__name__, operator._overloadname
    if operator.namespace != "aten":
        return _extension
    if name in _PRODUCTS and overload in ("dtype", "dtype_out"):
        return _product_with_out_dtype
    if name in _PRODUCTS or name in _HALF_ONLY_ON_CUDA:
        return _in_float
    if name in sync_batch_norm.KERNELS and overload == "default":
        return lambda gpu, operator, args, kwargs: sync_batch_norm.KERNELS[name](*args, **kwargs)
    return generators.draw if torch.Tag.nondeterministic_seeded in operator.tags else None


def blame_the_cpu(operator: Any, error: Exception) -> None:
    """Raises if an operator on the GPU failed only because this machine has no kernel for it."""
    text = str(error)
    if not isinstance(operator, torch._ops.OpOverload):
        return
    if "from the 'CPU' backend" in text and (operator.namespace != "aten" or has_cuda_kernel(operator)):
        raise CannotSimulate(f"{operator.name()} has a kernel for CUDA, and none for the CPU") from None


def _in_float(gpu: torch.device, operator: Any, args: Any, kwargs: Any) -> Any:
    dtypes = {each.dtype for each in tensors_in(args) if each.is_floating_point()}
    if len(dtypes) != 1 or dtypes.isdisjoint(_HALVES) or operator._schema.is_mutable:
        return operator(*args, **kwargs)
    return _widened(dtypes.pop(), operator, args, kwargs)


def _widened(half: torch.dtype, operator: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(Tensor, lambda each: each.float() if each.dtype == half else each, (args, kwargs))
    result = operator(*args, **kwargs)
    return tree_map_only(Tensor, lambda each: each.to(half) if each.dtype == torch.float32 else each, result)


def _extension(gpu: torch.device, operator: Any, args: Any, kwargs: Any) -> Any:
    """Nothing says which dtypes another library's CUDA kernel takes, and most take half precision."""
    try:
        return operator(*args, **kwargs)
    except RuntimeError as error:
        for half, name in zip(_HALVES, ("Half", "BFloat16")):
            if f"not implemented for '{name}'" in str(error):
                if operator._schema.is_mutable:
                    raise CannotSimulate(f"{operator.name()} has no CPU kernel for {half}") from None
                return _widened(half, operator, args, kwargs)
        raise


def _product_with_out_dtype(gpu: torch.device, operator: Any, args: Any, kwargs: Any) -> Tensor:
    *operands, out_dtype = args
    first, second = operands[-2:]
    if first.dtype != second.dtype:
        raise RuntimeError(f"mat1 and mat2 must have the same dtype, but got {first.dtype} and {second.dtype}")
    if out_dtype != first.dtype and not (out_dtype == torch.float32 and first.dtype in _HALVES):
        raise RuntimeError("out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs")
    scales = {name: value for name, value in kwargs.items() if name != "out"}
    wide = torch.promote_types(out_dtype, torch.float32)
    result = operator.overloadpacket.default(*(each.to(wide) for each in operands), **scales).to(out_dtype)
    return kwargs["out"].resize_(result.shape).copy_(result) if "out" in kwargs else result

"""Which mixes of devices CUDA rejects. Asked only about an operator that got more than one."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torchgen

from ..tensors import tensors_in
from .tags import CPU, device_of, type_name

_SAME_DEVICE = "Expected all tensors to be on the same device, but"
_ACCEPTS_ANY_MIX = frozenset(
    "copy_ _foreach_copy_ set_ resize_as_ is_set_to is_same_size _has_compatible_shallow_copy_type "
    "_pack_padded_sequence _ctc_loss".split()
)
_INDEXING = frozenset(["index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index", "_unsafe_index_put"])
_COMPOSITE_KEYS = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")


class _Operand(NamedTuple):
    parameter: Any
    tensor: torch.Tensor
    device: torch.device


class _Declaration(NamedTuple):
    has_cuda_kernel: bool = False
    has_generated_check: bool = False


@functools.lru_cache(maxsize=None)
def _declarations() -> dict[str, _Declaration]:
    """Read from the `native_functions.yaml` that ships in torch's wheel."""
    text = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text(encoding="utf-8")
    declarations = {}
    for entry in re.split(r"^- func: ", re.sub(r"^ *#.*$", "", text, flags=re.M), flags=re.M)[1:]:
        backends = {name for line in re.findall(r"^ {4}([\w, ]+):", entry, re.M) for name in line.split(", ")}
        has_kernel = "CUDA" in backends or "structured_delegate:" in entry or "ufunc_inner_loop:" in entry
        declarations[entry.partition("(")[0]] = _Declaration(
            has_kernel, has_kernel and "device_check: NoCheck" not in entry
        )
    return declarations


def _declaration(operator: Any) -> _Declaration:
    return _declarations().get(operator.name().partition("::")[2], _Declaration())


def has_cuda_kernel(operator: Any) -> bool:
    return _declaration(operator).has_cuda_kernel


def check_mix(operator: Any, args: Any, kwargs: Any) -> bool:
    """Raises as CUDA would. Returns True for an operator that is made of others, which must be run to find out."""
    if operator.namespace != "aten":
        return False
    schema = operator._schema
    name = schema.name.partition("::")[2]
    if name in _ACCEPTS_ANY_MIX:
        return False
    given = {**dict(zip((each.name for each in schema.arguments), args)), **kwargs}
    operands = [
        _Operand(parameter, tensor, device)
        for parameter in sorted(schema.arguments, key=lambda each: not each.is_out)
        for tensor in tensors_in([given.get(parameter.name)])
        if (device := device_of(tensor)) is not None
    ]
    declaration = _declaration(operator)
    if name in _INDEXING:
        _check_indexing(operands)
    elif name == "convolution":
        _check_convolution(operands)
    elif declaration.has_generated_check:
        _check_all_alike(operands, f"wrapper_CUDA_{schema.overload_name}_{name}")
    elif name.startswith("_foreach_") or (not declaration.has_cuda_kernel and _is_composite(operator)):
        return True
    else:
        _check_pointwise(operands)
    return False


def _is_composite(operator: Any) -> bool:
    return any(operator.has_kernel_for_dispatch_key(getattr(torch._C.DispatchKey, key)) for key in _COMPOSITE_KEYS)


def _two_devices(first: torch.device, second: torch.device) -> RuntimeError:
    return RuntimeError(f"{_SAME_DEVICE} found at least two devices, {first} and {second}!")


def _check_indexing(operands: list[_Operand]) -> None:
    own = operands[0].device
    for parameter, tensor, device in operands[1:]:
        if parameter.name == "indices" and device not in (own, CPU):
            raise RuntimeError(f"indices should be either on cpu or on the same device as the indexed tensor ({own})")
        if parameter.name == "values" and device != own and tensor.dim() > 0:
            raise _two_devices(own, device)


def _check_convolution(operands: list[_Operand]) -> None:
    data, weight = (type_name(operand.tensor) for operand in operands[:2])
    if data != weight:
        raise RuntimeError(f"Input type ({data}) and weight type ({weight}) should be the same")
    _check_all_alike(operands, "wrapper_CUDA__cudnn_convolution")


def _check_all_alike(operands: list[_Operand], method: str) -> None:
    checked = [each for each in operands if each.parameter.is_out or not each.parameter.kwarg_only]
    for parameter, _, device in checked:
        if device != checked[0].device:
            raise RuntimeError(
                f"{_SAME_DEVICE} got {parameter.name} is on {device}, different from other tensors on "
                f"{checked[0].device} (when checking argument in method {method})"
            )


def _check_pointwise(operands: list[_Operand]) -> None:
    """TensorIterator's rule: a 0-dim CPU tensor may be read, but not written."""
    gpu = next(operand.device for operand in operands if operand.device is not CPU)
    for parameter, tensor, device in operands:
        is_written = parameter.alias_info is not None and parameter.alias_info.is_write
        if device != gpu and (device is not CPU or tensor.dim() > 0 or is_written):
            raise _two_devices(gpu, device)

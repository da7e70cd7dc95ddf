"""Below autograd: checks each operator's devices, and gives its results theirs."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..tensors import tensors_in
from .checks import check_mix
from .tags import CPU, carrier, first_gpu, set_tag, tag_of, thread, unobserved

FROM_BACKWARD = "_torchlint_from_backward"

_CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


class OperatorMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and skipping costs time at every operator

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with unobserved():
            inputs = [carrier(tensor) for tensor in tensors_in((*args, *kwargs.values()))]
            devices = [tag_of(each) for each in inputs]
            known = set(devices) - {None}
            # torch's own backward functions make temporaries without saying where, so their mixes aren't errors.
            in_backward = thread.call_device is None and torch._C._current_autograd_node() is not None
            if len(known) > 1 and not in_backward and check_mix(operator, args, kwargs):
                with self:
                    return operator.redispatch(_CPU_KERNELS, *args, **kwargs)
            outer, thread.in_kernel = thread.in_kernel, True
            try:
                result = operator(*args, **kwargs)
            finally:
                thread.in_kernel = outer
            device = first_gpu(devices) if known else None if inputs or in_backward else thread.call_device or CPU
            if device is not CPU or in_backward:
                is_list_wise = len(known) > 1 and operator.__name__.startswith("_foreach_")
                for position, holder in _new_results(operator, result, inputs):
                    set_tag(holder, devices[position] if is_list_wise else device)
                    if in_backward:
                        vars(holder)[FROM_BACKWARD] = True
            return result


def _new_results(operator: Any, result: Any, inputs: list[Any]) -> list[tuple[int, Any]]:
    tensors = tensors_in([result])
    if operator is torch.ops.aten._pack_padded_sequence.default:
        del tensors[1:]  # the batch sizes stay on the CPU
    old = set(map(id, inputs))
    holders = [(position, carrier(tensor)) for position, tensor in enumerate(tensors) if not tensor.is_meta]
    return [(position, holder) for position, holder in holders if id(holder) not in old]

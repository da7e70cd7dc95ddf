"""The collectives that NCCL takes and gloo doesn't, made of those that it does."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from ..ranks.collectives import Collective, Proceed


def emulate(collective: Collective, proceed: Proceed) -> Any:
    if _is_a_mean_of_integers(collective):
        proceed = partial(_divide_the_sum, proceed)
    emulation = _EMULATIONS.get(collective.operator)
    return emulation(collective, proceed) if emulation else proceed(collective)


def _is_a_mean_of_integers(collective: Collective) -> bool:
    is_mean = "reduce_op" in collective.arguments and collective.arguments["reduce_op"].op() == int(dist.ReduceOp.AVG)
    return is_mean and not any(each.is_floating_point() or each.is_complex() for each in collective.tensors())


def _divide_the_sum(proceed: Proceed, collective: Collective) -> Any:
    """NCCL rounds the mean towards zero, and gloo refuses it."""
    result = proceed(
        collective._replace(arguments={**collective.arguments, "reduce_op": torch.classes.c10d.ReduceOp()})
    )
    dist.Work.unbox(result[-1] if isinstance(result, tuple) else result).wait()
    for each in collective.tensors("output") or collective.tensors():
        each.div_(collective.group.size(), rounding_mode="trunc")
    return result


def _flat(collective: Collective, proceed: Proceed) -> Any:
    """NCCL takes buffers of any shape with the right size."""
    output = collective.arguments["output_tensor"]
    flat = {name: collective.arguments[name].reshape(-1) for name in ("output_tensor", "input_tensor")}
    if not output.is_contiguous():
        return proceed(collective)
    return output, proceed(Collective(collective.operator, {**collective.arguments, **flat}))[1]


def _gather_any_shapes(collective: Collective, proceed: Proceed) -> Any:
    """With parts of different sizes, NCCL has each rank broadcast its own."""
    parts, (own,) = collective.tensors("output"), collective.tensors("input")
    group = collective.group
    if all(each.shape == own.shape for each in parts) or len(parts) != group.size():
        return proceed(collective)
    for rank, part in enumerate(parts):
        buffer = own.reshape(-1).clone() if rank == group.rank() else part.new_empty(part.numel())
        arguments = {"tensors": [buffer], "process_group": collective.arguments["process_group"], "root_rank": rank}
        work = proceed(Collective("broadcast_", {**arguments, "root_tensor": 0}))[1]
        dist.Work.unbox(work).wait()
        part.copy_(buffer.view(part.shape))
    return collective.arguments["output_tensors"], work


def _exchange_any_shapes(collective: Collective, proceed: Proceed) -> Any:
    outputs, inputs = collective.tensors("output"), collective.tensors("input")
    sizes = [[each.numel() for each in tensors] for tensors in (outputs, inputs)]
    sent = torch.cat([each.reshape(-1) for each in inputs])
    received = sent.new_empty(sum(sizes[0]))
    arguments = {"output": received, "input": sent, "process_group": collective.arguments["process_group"]}
    work = proceed(Collective("alltoall_base_", {**arguments, "output_sizes": sizes[0], "input_sizes": sizes[1]}))
    dist.Work.unbox(work).wait()
    for output, part in zip(outputs, received.split(sizes[0])):
        output.copy_(part.view(output.shape))
    return outputs, work


_EMULATIONS = {
    "alltoall_": _exchange_any_shapes,
    "_allgather_base_": _flat,
    "_reduce_scatter_base_": _flat,
    "allgather_": _gather_any_shapes,
}

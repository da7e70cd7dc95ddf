"""What NCCL does for two ranks. Prints each case that fails."""

import os
import traceback

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP

RANK = int(os.environ["RANK"])
PEER = 1 - RANK
GPU = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
CASES = []
case = CASES.append


def own(*shape):
    return torch.full(shape, RANK + 1.0, device=GPU)


def refuses(call, text):
    try:
        call()
    except (RuntimeError, ValueError) as error:
        return text in str(error)
    return False


@case
def says_that_it_is_nccl():
    assert (dist.get_backend(), dist.get_backend(dist.new_group([0, 1])), dist.is_nccl_available()) == (
        "nccl",
        "nccl",
        True,
    )
    assert refuses(lambda: dist.all_reduce(torch.ones(1)), "No backend type associated with device type cpu")


@case
def reductions():
    for operation, expected in [(dist.ReduceOp.SUM, 3), (dist.ReduceOp.AVG, 1.5), (dist.ReduceOp.MAX, 2)]:
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            value = own(2).to(dtype)
            dist.all_reduce(value, operation)
            assert (value.tolist(), value.device) == ([expected] * 2, GPU)
    value = own(1).long() * 3
    dist.all_reduce(value, dist.ReduceOp.AVG)
    assert value.item() == 4
    value = own(1)
    dist.reduce(value, 0, dist.ReduceOp.AVG)
    assert RANK or value.item() == 1.5


@case
def gathers():
    for shape in [(2, 3), (6,)]:
        whole = own(*shape)
        dist.all_gather_into_tensor(whole, own(3))
        assert whole.flatten().tolist() == [1, 1, 1, 2, 2, 2]
    parts = [own(1), own(2)]
    dist.all_gather(parts, own(RANK + 1))
    assert [each.tolist() for each in parts] == [[1], [2, 2]]
    parts = [own(1), own(1)]
    dist.gather(own(1), None if RANK else parts)
    assert RANK or [each.item() for each in parts] == [1, 2]


@case
def scatters():
    part = own(2)
    dist.reduce_scatter_tensor(part, own(2, 2), dist.ReduceOp.AVG)
    assert part.tolist() == [1.5, 1.5]
    dist.reduce_scatter(part, [own(2), own(2)])
    assert part.tolist() == [3, 3]
    dist.scatter(part, None if RANK else [own(2), own(2)])
    assert part.tolist() == [1, 1]
    dist.all_to_all_single(part, own(2))
    assert part.tolist() == [1, 2]
    parts = [own(1), own(2)]
    dist.all_to_all(parts, [own(RANK + 1), own(RANK + 1)])
    assert [each.tolist() for each in parts] == [[1], [2, 2]]


@case
def objects():
    gathered, shared = [None, None], ["long" * 9 if RANK == 0 else None]
    dist.all_gather_object(gathered, "x" * RANK * 99)
    dist.broadcast_object_list(shared)
    assert (gathered, shared) == (["", "x" * 99], ["long" * 9])


@case
def messages():
    received = own(2)
    operations = [dist.P2POp(dist.isend, own(2), PEER), dist.P2POp(dist.irecv, received, PEER)]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    assert received.tolist() == [PEER + 1] * 2
    dist.recv(received, 0) if RANK else dist.send(own(2) * 5, 1)
    assert not RANK or received.tolist() == [5, 5]


@case
def other_groups():
    on_the_cpu, value = dist.new_group(backend="gloo"), torch.ones(1)
    dist.all_reduce(value, group=on_the_cpu)
    dist.monitored_barrier(on_the_cpu)
    alone = [dist.new_group([rank]) for rank in range(2)][RANK]
    dist.all_reduce(own(RANK + 1), group=alone)
    dist.barrier(device_ids=[GPU.index])
    assert value.item() == 2


@case
def functional_and_coalesced():
    assert functional.all_gather_tensor(own(1), 0, dist.group.WORLD).tolist() == [1, 2]
    values = [own(1), own(2)]
    with dist._coalescing_manager(device=GPU):
        for each in values:
            dist.all_reduce(each)
    assert [each.tolist() for each in values] == [[3], [3, 3]]


def train(model, optimizer=None, batches=3):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    for _ in range(batches):
        optimizer.zero_grad()
        model(torch.randn(4, 2, device=GPU)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    assert {each.grad.device for each in model.parameters()} == {GPU}


def network():
    layers = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
    return layers.to(GPU)


@case
def ddp_with_its_options():
    for option in ("gradient_as_bucket_view", "find_unused_parameters", "static_graph"):
        train(DDP(network(), device_ids=[GPU], **{option: True}))
    model = DDP(network())
    model.register_comm_hook(None, fp16_compress_hook)
    train(model)
    model = DDP(network())
    train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))
    with (model := DDP(network())).join():
        train(model, batches=2 + RANK)


@case
def synchronized_batch_norm():
    train(DDP(nn.SyncBatchNorm.convert_sync_batchnorm(network())))
    norm, values = nn.SyncBatchNorm(1).to(GPU), (torch.arange(2.0, device=GPU) + 2 * RANK)[:, None].requires_grad_()
    result = norm(values)
    (result * values.detach().square()).sum().backward()
    whole = torch.arange(4.0)[:, None].requires_grad_()
    expected = (plain := nn.BatchNorm1d(1))(whole)
    (expected * whole.detach().square()).sum().backward()
    rows = slice(2 * RANK, 2 * RANK + 2)
    torch.testing.assert_close((result.cpu(), values.grad.cpu()), (expected[rows], whole.grad[rows]))
    torch.testing.assert_close(norm.running_var.cpu(), plain.running_var)


if __name__ == "__main__":
    torch.cuda.set_device(GPU)
    dist.init_process_group("nccl", device_id=GPU)
    for each in CASES:
        try:
            each()
        except Exception:
            print(each.__name__, traceback.format_exc(limit=-2))
    dist.destroy_process_group()
    print("done")

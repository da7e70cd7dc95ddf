"""Trains with both FSDPs on every rank that the launcher starts, and compares the result with a plain model's."""

import copy
import os
import warnings

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import fsdp
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_model_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WHOLE = StateDictOptions(full_state_dict=True, cpu_offload=False)


def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))


def train(model, **options):
    """Every rank has the same batch, so that the mean of their gradients is a plain model's."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=0.1, **options)
    for _ in range(2):
        optimizer.zero_grad()
        model(torch.arange(8.0, device="cuda").view(2, 4)).float().square().mean().backward()
        if isinstance(model, fsdp.FullyShardedDataParallel):
            model.clip_grad_norm_(1.0)
        elif next(model.parameters()).is_cuda:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return optimizer


def check(model, name, **options):
    optimizer, plain = train(model, **options), build().cuda()
    train(plain)
    weights, optimizer_state = get_state_dict(model, optimizer)
    state = {"model": weights, "optimizer": optimizer_state}
    dcp.save(state, checkpoint_id=name)
    dcp.load(state, checkpoint_id=name)
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=optimizer_state)
    found = get_model_state_dict(model, options=WHOLE)
    torch.testing.assert_close(dict(found), dict(plain.state_dict()), atol=5e-4, rtol=0, check_device=False)


def shard(model, **options):
    for part in (model[0], model[2], model):
        fsdp.fully_shard(part, **options)
    return model


def first_version():
    def wrap(model, **options):
        policy, gpu = ModuleWrapPolicy([nn.Linear]), torch.cuda.current_device()
        return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=gpu, **options)

    check(wrap(build(), sync_module_states=True), "plain")
    check(wrap(build(), use_orig_params=True), "original", fused=True)
    check(wrap(build(), mixed_precision=fsdp.MixedPrecision(torch.bfloat16, torch.bfloat16)), "mixed")
    offloaded = wrap(build(), cpu_offload=fsdp.CPUOffload(offload_params=True))
    check(offloaded, "offloaded")
    assert not next(offloaded.parameters()).is_cuda
    with torch.device("meta"):
        empty = build()
    train(wrap(empty))


def second_version():
    model = shard(build())
    check(model, "plain2")
    assert isinstance(model[0].weight, DTensor) and model[0].weight.is_cuda and model[0].weight.grad.is_cuda
    check(shard(build().cuda(), mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16)), "mixed2", fused=True)
    mesh = init_device_mesh("cuda", (1, dist.get_world_size()), mesh_dim_names=("replicate", "shard"))
    check(shard(build(), mesh=mesh), "hybrid")
    offloaded = shard(build(), offload_policy=fsdp.CPUOffloadPolicy())
    train(offloaded)
    assert not offloaded[0].weight.is_cuda
    with torch.device("meta"):
        empty = build()
    shard(empty).to_empty(device="cuda")[0].reset_parameters()
    weights = build().state_dict() if dist.get_rank() == 0 else {}
    set_model_state_dict(empty, weights, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=True))
    check(empty, "meta")


def distributed_tensors():
    mesh = init_device_mesh("cuda", (dist.get_world_size(),))
    tensor = distribute_tensor(torch.ones(4, 4), mesh, [Shard(0)])
    assert tensor.is_cuda and (tensor @ tensor).full_tensor().is_cuda and not tensor.cpu().to_local().is_cuda
    model, inputs = build().cuda(), torch.ones(2, 4, device="cuda")
    split = parallelize_module(copy.deepcopy(model), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    torch.testing.assert_close(split(inputs) + 0, model(inputs))
    split(inputs).sum().backward()


def synchronized_batch_norm():
    torch.manual_seed(0)
    batches = torch.randn(dist.get_world_size(), 3, 2, 5).cuda().requires_grad_()
    plain, synchronized = nn.BatchNorm1d(2).cuda(), nn.SyncBatchNorm(2).cuda()
    whole, own = plain(batches.flatten(0, 1)).view_as(batches), synchronized(batches[dist.get_rank()])
    gradients = [torch.autograd.grad(each.pow(3).sum(), batches)[0][dist.get_rank()] for each in (whole, own)]
    torch.testing.assert_close((own, gradients[1]), (whole[dist.get_rank()], gradients[0]))
    torch.testing.assert_close(synchronized.running_var, plain.running_var)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    for part in (first_version, second_version, distributed_tensors, synchronized_batch_norm):
        part()
    if dist.get_rank() == 0:
        print("done")
    dist.destroy_process_group()

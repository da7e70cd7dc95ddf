"""Statements that must end the same way on real and on simulated CUDA. Prints each that ends otherwise."""

import copy
import io
import re

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

MIXED = "same device"
ENDINGS = {
    "gpu + cpu": MIXED,
    "gpu @ cpu": MIXED,
    "gpu + cpu[0, :1]": MIXED,
    "gpu.sum() + cpu": MIXED,
    "cpu.sum().add_(gpu.sum())": MIXED,
    "torch.cat([gpu, cpu])": MIXED,
    "torch.where(gpu > 0, gpu, cpu)": MIXED,
    "nn.Linear(2, 2).cuda()(cpu)": MIXED,
    "nn.Embedding(2, 2).cuda()(cpu.long())": MIXED,
    "F.cross_entropy(gpu, torch.tensor([0, 1]))": MIXED,
    "nn.Conv1d(2, 2, 1).cuda()(cpu)": "should be the same|same device",
    "cpu[gpu.long()]": "indices should be either on cpu",
    "gpu.numpy()": "can't convert cuda:0 device type tensor to numpy",
    "np.asarray(gpu)": "can't convert cuda:0 device type tensor to numpy",
    "gpu.pin_memory()": "cannot pin",
    "nn.utils.rnn.pack_padded_sequence(gpu, gpu[0].long())": "'lengths' argument should be a 1D CPU",
    "torch.cuda.set_device(None)": "Expected a torch.device with a specified index",
    "torch.cuda.set_device('cuda')": "Expected a torch.device with a specified index",
    "torch.set_rng_state(torch.get_rng_state().cuda())": "RNG state must be a torch.ByteTensor",
    "gpu.to('cuda:None')": "Invalid device string",
    "with torch.autocast('cuda'): F.binary_cross_entropy(gpu, gpu)": "unsafe to autocast",
    "assert (gpu * cpu.sum()).is_cuda and gpu[cpu.long()].is_cuda": None,
    "gpu[0] = cpu[0]; cpu.copy_(gpu); assert gpu.is_cuda and not cpu.is_cuda": None,
    "assert torch.zeros_like(gpu).is_cuda and gpu.new_tensor([1]).is_cuda and cpu.type_as(gpu).is_cuda": None,
    "assert not torch.arange(gpu.sum()).is_cuda and not torch.tensor(gpu.tolist()).is_cuda": None,
    "assert gpu.to(0) is gpu and gpu.cpu().cuda().device == torch.device('cuda', 0)": None,
    "assert cpu.type(torch.cuda.HalfTensor).type() == 'torch.cuda.HalfTensor'": None,
    "assert isinstance(torch.cuda.LongTensor([1]), torch.cuda.LongTensor)": None,
    "assert copy.deepcopy(nn.Linear(2, 2).cuda()).weight.is_cuda": None,
    "f = io.BytesIO(); torch.save(gpu, f); f.seek(0); assert torch.load(f).is_cuda": None,
    "cpu.requires_grad_().cuda().sum().backward(); assert not cpu.grad.is_cuda": None,
    "m = nn.GRU(2, 2).cuda(); m(gpu)[0].sum().backward(); assert m.bias_hh_l0.grad.is_cuda": None,
    "m = nn.Linear(2, 2).cuda(); checkpoint(m, gpu, use_reentrant=False).sum().backward()": None,
    "assert nn.DataParallel(nn.Linear(2, 2).cuda())(cpu).is_cuda": None,
    "assert torch.rand(2, device='cuda', generator=torch.Generator('cuda').manual_seed(0)).is_cuda": None,
    "with torch.device('cuda'): assert nn.Linear(2, 2).weight.is_cuda": None,
    "with torch.autocast('cuda'): assert ((gpu @ gpu).dtype, (cpu @ cpu).dtype) == (torch.half, torch.float)": None,
}

if __name__ == "__main__":
    modules = {"copy": copy, "io": io, "np": np, "torch": torch, "F": F, "nn": nn, "checkpoint": checkpoint}
    for statement, expected in ENDINGS.items():
        try:
            exec(statement, {**modules, "gpu": torch.ones(2, 2, device="cuda"), "cpu": torch.ones(2, 2)})
        except Exception as error:
            if not (expected and re.search(expected, str(error))):
                print(f"{statement}: {error!r}")
        else:
            if expected:
                print(f"{statement}: no error")
    print("done")

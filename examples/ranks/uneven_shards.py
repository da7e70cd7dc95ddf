"""Five batches don't divide between two ranks, so one is left waiting for gradients that never come."""

import os

import torch
import torch.distributed as dist
from torch import nn

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl")
model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

batches = torch.randn(5, 4, 8)
for batch in batches[dist.get_rank() :: dist.get_world_size()]:
    optimizer.zero_grad()
    model(batch.to(device)).square().mean().backward()
    optimizer.step()
dist.barrier()
dist.destroy_process_group()

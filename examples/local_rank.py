"""Ran under the old launcher. `torchrun` passes no `--local_rank`, so the model goes to a GPU and the batch doesn't."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int)
args = parser.parse_args()

model = nn.Linear(8, 1).cuda(args.local_rank)
batch = torch.randn(4, 8)
if args.local_rank is not None:
    batch = batch.cuda(args.local_rank)
print(model(batch).mean().item())

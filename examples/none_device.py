"""Runs when `--device` is given. Without it, None travels from argparse through the constructor to `torch.device`."""

import argparse

import torch
from torch import nn


class Scorer:
    def __init__(self, device):
        self.device = device
        self.model = nn.Linear(8, 1)

    def score(self, rows):
        device = torch.device(self.device)
        return self.model.to(device)(rows.to(device)).mean().item()


parser = argparse.ArgumentParser()
parser.add_argument("--device")
args = parser.parse_args()
print(Scorer(args.device).score(torch.randn(4, 8)))

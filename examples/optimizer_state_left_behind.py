"""Resumes on the CPU without trouble. On a GPU, the first step finds Adam's averages still on the CPU."""

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"


def earlier_run():
    model = nn.Linear(8, 1)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(8)).backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


checkpoint = earlier_run()

model = nn.Linear(8, 1)
optimizer = torch.optim.Adam(model.parameters())
model.load_state_dict(checkpoint["model"])
optimizer.load_state_dict(checkpoint["optimizer"])
model.to(device)

for _ in range(3):
    optimizer.zero_grad()
    loss = model(torch.randn(4, 8, device=device)).pow(2).mean()
    loss.backward()
    optimizer.step()
print(loss.item())

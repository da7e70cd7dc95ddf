"""Loads on the machine that trained it. Anywhere without a GPU, `torch.load` raises."""

import io
from unittest import mock

import torch
from torch import nn


def saved_on_a_gpu():
    """Stands in for a downloaded checkpoint: its tensors are marked as coming from the first GPU."""
    file = io.BytesIO()
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(nn.Linear(8, 1).state_dict(), file)
    downloaded = file.getvalue()
    return io.BytesIO(downloaded)


model = nn.Linear(8, 1)
model.load_state_dict(torch.load(saved_on_a_gpu()))
print(model(torch.ones(8)).item())

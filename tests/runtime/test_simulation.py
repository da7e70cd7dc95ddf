from pathlib import Path

import pytest
from running import each_gpu, run

pytestmark = pytest.mark.runs

HERE = Path(__file__).parent


@each_gpu
def test_small_programs_end_as_on_cuda(gpu):
    done = run("--device", gpu, HERE / "endings.py")
    assert done.stdout == "done\n", done.stderr


def test_no_false_device_error_in_torchs_operator_samples():
    done = run("--device", "simulated-cuda", HERE / "operator_sweep.py")
    *problems, last = done.stdout.splitlines() or [done.stderr]
    assert problems == []
    assert int(last.removeprefix("swept ")) > 600


def test_training_computes_the_same_as_on_the_cpu(project):
    project(
        "a.py",
        """\
import torch
from torch import nn
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.Dropout(), nn.Flatten(), nn.Linear(12, 1)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
for (x,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(12, 2, 3)), 4, shuffle=True):
    loss = model(x.to(device)).pow(2).mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
""",
    )
    on_cpu, simulated = (run("--device", device, "a.py").stdout for device in ("cpu", "simulated-cuda"))
    assert (on_cpu.count("\n"), simulated) == (3, on_cpu)

from pathlib import Path

import pytest
import torch
from running import each_gpu, run

pytestmark = pytest.mark.runs

HERE = Path(__file__).parent


def skip_without_two(gpu):
    if gpu == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two real GPUs")


@each_gpu
def test_small_programs_end_as_on_cuda(gpu):
    done = run("--device", gpu, HERE / "endings.py")
    assert done.stdout == "done\n", done.stderr


@each_gpu
def test_small_programs_end_as_on_two_gpus(gpu, run_on, tmp_path):
    skip_without_two(gpu)
    done = run_on("--device", gpu, "--gpus", 2, "--write", HERE / "endings.py", "two", cwd=tmp_path)
    assert done.stdout == "done\n", done.stderr


@each_gpu
def test_sharded_models_train_as_plain_ones(gpu, run_on, tmp_path):
    skip_without_two(gpu)
    job = ("--launcher", "torchrun", "--gpus", 2, "--ranks", 2)
    done = run_on("--device", gpu, *job, "--write", HERE / "sharding.py", cwd=tmp_path)
    assert done.stdout == "done\n", done.stderr


@each_gpu
def test_a_spawned_process_shares_a_gpu_tensor(gpu, project):
    project(
        "a.py",
        """\
import torch
def fill(rank, shared):
    shared += torch.ones(1, device="cuda")
if __name__ == "__main__":
    shared = torch.zeros(1, device="cuda")
    torch.multiprocessing.spawn(fill, (shared,))
    print(shared)
""",
    )
    done = run("--device", gpu, "--write", "a.py")
    assert done.stdout == "tensor([1.], device='cuda:0')\n", done.stderr


@pytest.mark.parametrize(("visible", "count"), [("3", 1), ("0,1,2", 2), ("-1", 0)])
def test_a_program_narrows_the_visible_gpus_until_cuda_starts(visible, count, run_forked, tmp_path):
    (tmp_path / "a.py").write_text(
        f"import os, torch\nos.environ['CUDA_VISIBLE_DEVICES'] = '{visible}'\ntorch.cuda.is_available()\n"
        "os.environ['CUDA_VISIBLE_DEVICES'] = '0'\nprint(torch.cuda.device_count())\n"
    )
    done = run_forked("--device", "simulated-cuda", "--gpus", 2, tmp_path / "a.py", cwd=tmp_path)
    assert done.stdout == f"{count}\n", done.stderr


@pytest.mark.parametrize(("kind", "at_least"), [("operator", 600), ("module", 100), ("autocast", 100), ("api", 140)])
def test_no_false_error_in_a_sweep_of_torch(kind, at_least, tmp_path):
    done = run("--device", "simulated-cuda", "--write", HERE / f"{kind}_sweep.py", cwd=tmp_path)
    *problems, last = done.stdout.splitlines() or [done.stderr]
    assert problems == []
    assert int(last.removeprefix("swept ")) > at_least


@pytest.mark.parametrize(
    ("program", "is_a_limit"),
    [
        ("torch.cuda.CUDAGraph()", True),
        ("torch.cuda.current_blas_handle()", True),
        ("import flash_attn_2_cuda", True),
        ("torch.cudnn_grid_sampler(x := torch.ones(1, 1, 2, 2).cuda(), x)", True),
        ("try: torch.cuda.CUDAGraph()\nexcept RuntimeError: raise ValueError('no graph')", True),
        ("try: import flash_attn_2_cuda\nexcept ImportError: torch.ones(2) @ torch.ones(3)", False),
        ("raise ValueError('NCCL, triton: Torch not compiled with CUDA enabled')", False),
        ("{}['NCCL_DEBUG']", False),
        ("open('triton/bitsandbytes.json')", False),
        ("import triton_helpers", False),
        ("torch.linalg.inv(torch.eye(2).cuda().half())", False),
    ],
)
def test_only_the_lack_of_a_gpu_is_called_a_limit(program, is_a_limit, run_forked, tmp_path):
    (tmp_path / "a.py").write_text(f"import torch\n{program}\n")
    done = run_forked("--device", "simulated-cuda", tmp_path / "a.py", cwd=tmp_path)
    assert done.returncode != 0 and ("can't simulate" in done.stderr) == is_a_limit, done.stderr


@pytest.mark.parametrize(("before", "works"), [("pass", True), ("torch.cuda.is_available()", False)])
def test_a_fork_may_use_cuda_only_if_its_parent_has_not(before, works, run_forked, tmp_path):
    (tmp_path / "a.py").write_text(
        f"import os, torch\ntorch.manual_seed(0)\n{before}\n"
        "if os.fork() == 0:\n    print(torch.ones(1).cuda().device, flush=True)\n    os._exit(0)\nos.wait()\n"
    )
    done = run_forked("--device", "simulated-cuda", tmp_path / "a.py", cwd=tmp_path)
    assert (done.stdout == "cuda:0\n", "Cannot re-initialize CUDA" in done.stderr) == (works, not works), done.stderr


def test_training_computes_the_same_as_on_the_cpu(project, run_forked):
    project(
        "a.py",
        """\
import torch
from torch import nn
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.Dropout(0.1), nn.Flatten(), nn.Linear(12, 1)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
for (x,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.randn(12, 2, 3)), 4, shuffle=True):
    loss = model(x.to(device)).pow(2).mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
""",
    )
    on_cpu, simulated = (run_forked("--device", device, "a.py").stdout for device in ("cpu", "simulated-cuda"))
    assert (on_cpu.count("\n"), simulated) == (3, on_cpu)

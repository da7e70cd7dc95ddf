import json
import socket
import time
from pathlib import Path

import psutil
import pytest
import torch
from marked_runs import assert_findings_are_as_marked
from running import run, verdicts, verify

from torchlint.testing import read_cases

pytestmark = pytest.mark.runs

HERE = Path(__file__).parent
SIMULATED = ("--device", "simulated-cuda")
needs_two_gpus = [pytest.mark.cuda, pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two real GPUs")]
each_pair = pytest.mark.parametrize("gpu", ["simulated-cuda", pytest.param("cuda", marks=needs_two_gpus)])

TRAINING = """\
import os, sys, torch, torch.distributed as dist

def train(rank):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(10**9):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 2).cuda() + rank).sum()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        for _ in range(10**9):
            dist.all_reduce(model(torch.ones(2).cuda()))
    print(f"{rank} {loss.device} {step}\\n", end="")
    dist.destroy_process_group()
"""


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def processes_with(word):
    return [each for each in psutil.process_iter(["environ"]) if word in (each.info["environ"] or {}).values()]


@pytest.mark.parametrize("case", read_cases(HERE / "ranks.md", preamble=True), ids=lambda case: case.title)
def test_two_ranks(case, run_forked, tmp_path):
    done, found = assert_findings_are_as_marked(case, run_forked, tmp_path, *SIMULATED, "--gpus", "2")
    ends_well = all(each["name"] in ("ddp-without-sampler", "ddp-not-synchronized") for each in found)
    assert (done.returncode == 0) == ends_well


@each_pair
def test_collectives_and_ddp_work_as_with_nccl(gpu, run_on):
    done = run_on("--device", gpu, "--ranks", "2", HERE / "programs" / "collectives.py")
    assert (done.returncode, done.stdout.count("done"), done.stdout.replace("done", "").strip()) == (0, 2, "")


@each_pair
@pytest.mark.parametrize(
    ("words", "ending"),
    [
        (["--launcher", "torchrun", "--ranks", "2"], "train(int(os.environ['RANK']))"),
        (
            ["accelerate", "launch", "--multi_gpu", "--num_processes=2", "--main_process_port={port}"],
            "train(int(os.environ['RANK']))",
        ),
        (
            [],
            "os.environ.update(MASTER_ADDR='127.0.0.1', MASTER_PORT='{port}')\n"
            "    torch.multiprocessing.spawn(train, nprocs=2)",
        ),
    ],
    ids=["launcher", "accelerate", "spawn"],
)
def test_ranks_are_cut_short_together(project, gpu, words, ending, free_port):
    project("a.py", f"{TRAINING}\nif __name__ == '__main__':\n    {ending.format(port=free_port)}\n")
    words = [each.format(port=free_port) for each in words]
    done = run("--device", gpu, "--gpus", "2", "--steps", "2", "--output-format", "concise", *words, "a.py")
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, ["0 cuda:0 1", "1 cuda:1 1"]), done.stderr
    assert "stopped after 2 steps in the loop at a.py:8, a.py:14" in done.stderr


@each_pair
def test_lightning_starts_its_other_rank(project, gpu):
    project(
        "a.py",
        """\
import pytorch_lightning as pl, torch

class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch):
        self.log("loss", loss := self.layer(batch).square().mean(), sync_dist=True)
        return loss
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
    def on_train_end(self):
        print(f"{self.global_rank} {self.device}\\n", end="")

trainer = pl.Trainer(accelerator="gpu", devices=2, max_epochs=1, enable_progress_bar=False, enable_model_summary=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(32, 2), batch_size=4))
""",
    )
    done = run("--device", gpu, "--gpus", "2", "--output-format", "concise", "a.py")
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, ["0 cuda:0", "1 cuda:1"]), done.stderr


def test_nodes_make_the_global_rank_differ_from_the_local_one(project, run_forked):
    project("a.py", "import os, torch\ntorch.cuda.set_device(int(os.environ['RANK']))\n")
    done = run_forked(*SIMULATED, "--nodes", "2", "--write", "--output-format", "json", "a.py")
    assert (done.returncode, [each["name"] for each in json.loads(done.stdout)]) == (1, ["global-rank-as-device"])


def test_a_hang_ends_soon_and_leaves_no_process(project, monkeypatch):
    project(
        "a.py",
        """\
import os, psutil, subprocess, sys, time, torch.distributed as dist
dist.init_process_group("nccl")
subprocess.Popen(["sleep", "600"], start_new_session=True)
assert {each.laddr.ip for each in psutil.Process().net_connections()} <= {"127.0.0.1", "::ffff:127.0.0.1"}
if dist.get_rank() == 0:
    print(time.time())
    dist.barrier()
""",
    )
    monkeypatch.setenv("MARK", str(Path.cwd()) + "!")
    done = run(*SIMULATED, "--ranks", "2", "--write", "a.py")
    assert (done.returncode, time.time() - float(done.stdout) < 30) == (1, True)
    assert "the job hangs: rank 0 waits in `barrier` for rank 1, which has ended" in done.stderr
    assert "Traceback" not in done.stderr
    assert processes_with(str(Path.cwd()) + "!") in ([], [psutil.Process()])


def test_a_rank_that_nobody_starts(project, free_port, run_forked):
    start = f"init_process_group('nccl', 'tcp://127.0.0.1:{free_port}', rank=0, world_size=2)"
    project("a.py", f"import torch\ntorch.distributed.{start}\n")
    done = run_forked(*SIMULATED, "--output-format", "concise", "a.py")
    assert (done.returncode, "for rank 1 of 2, which no process takes" in done.stdout) == (1, True)


def test_a_job_that_is_tried_again_is_left_to_its_launcher(project, run_forked):
    program = """\
import tempfile, torch, torch.distributed as dist
def work(rank, meeting, fails):
    dist.init_process_group("gloo", meeting, rank=rank, world_size=2)
    if fails and rank == 1:
        raise MemoryError
    dist.barrier()
for fails in (True, False):
    try:
        torch.multiprocessing.start_processes(work, (f"file://{tempfile.mkdtemp()}/m", fails), 2, start_method="fork")
        print("trained")
    except torch.multiprocessing.ProcessRaisedException:
        print("again")
"""
    done = run_forked(*SIMULATED, "--output-format", "concise", project("a.py", program), cwd=Path.cwd())
    assert (done.returncode, done.stdout) == (0, "again\ntrained\n")


def test_a_parent_that_joins_late_is_no_hang(project, run_forked):
    program = """\
import os, tempfile, time, torch.distributed as dist
meeting, rank = f"file://{tempfile.mkdtemp()}/meeting", int(os.fork() == 0)
time.sleep(0 if rank else 10)
dist.init_process_group("gloo", meeting, rank=rank, world_size=2)
dist.barrier()
"""
    assert run_forked(*SIMULATED, project("a.py", program), cwd=Path.cwd()).returncode == 0


def test_verify_follows_every_rank(project, run_forked):
    program = TRAINING.replace("    print(", "    torch.ones(1).cuda().numpy()\n    print(")
    project("a.py", program + "train(int(os.environ['RANK']))\n")
    status, result = verify(*SIMULATED, "--ranks", "2", "--select", "gpu-tensor-to-host", "a.py", runner=run_forked)
    assert (status, verdicts(result)) == (0, [{"simulated-cuda": "repairs"}])


def test_ranks_must_fill_the_nodes(project, cli):
    project("a.py", "")
    done = cli("run", "--ranks", "3", "--nodes", "2", "a.py")
    assert (done.exit_code, "can't be spread evenly" in done.stderr) == (2, True)

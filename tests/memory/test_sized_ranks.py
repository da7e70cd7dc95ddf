import pytest
from running import memory, run

from torchlint.runtime.guest.cards import CARDS, GIB, MIB

pytestmark = pytest.mark.runs

PROGRAM = """\
import os, resource, sys, torch
import torch.distributed as dist
from torch import nn

def train(rank, ranks=None):
    options = {"rank": rank, "world_size": ranks, "init_method": "file://" + os.path.abspath("meet")} if ranks else {}
    dist.init_process_group("nccl", **options)
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard, wrap  # slow, so only in ranks that run
    torch.cuda.set_device(rank)
    model = nn.Sequential(*[nn.Linear(8192, 8192, bias=False) for _ in range(16)])
    if sys.argv[1] == "fsdp2":
        for layer in model:  # with a second dtype, it gathers bytes
            layer.scale = nn.Parameter(torch.ones(64, dtype=torch.float16), requires_grad=False)
        for module in (*model, model):
            fully_shard(module)
    elif sys.argv[1] == "fsdp1":
        model = FullyShardedDataParallel(model, auto_wrap_policy=wrap.ModuleWrapPolicy([nn.Linear]), device_id=rank)
    else:
        model = nn.parallel.DistributedDataParallel(model.cuda())
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(100):
        model(torch.randn(2, 8192).cuda()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    count, names = torch.ones(1).cuda(), [None] * dist.get_world_size()
    dist.all_reduce(count)
    dist.all_gather_object(names, "name")
    if dist.get_rank():
        misplaced = torch.empty(2**28, device="cuda:0")
    else:
        print(int(count), names.count("name"))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt * resource.getpagesize() < 2**31, "it touched its weights"

if __name__ == "__main__":
    torch.multiprocessing.spawn(train, (5,), 5) if sys.argv[1] == "spawn" else train(int(os.environ["LOCAL_RANK"]))
"""
WEIGHTS = 4 * GIB


@pytest.fixture
def job(project, tmp_path, run_forked):
    project("a.py", PROGRAM)
    return lambda *words, runner=run_forked: memory("--gpu", "h100", *words, cwd=tmp_path, runner=runner)


def test_a_few_ranks_all_run_and_one_that_strays_counts_where_it_does(job):
    done = job("--ranks", 2, "a.py", "ddp")
    first, second = done.report["gpus"]
    assert done.stdout == "2 2\n", done.stderr
    assert (second["breakdown"]["weights"], second["breakdown"]["gradients"]) == (WEIGHTS, 2 * WEIGHTS)  # with buckets
    assert first["needed"] - second["needed"] == pytest.approx(GIB + CARDS["h100"].context, abs=64 * MIB)


@pytest.mark.parametrize("wrapper", ["fsdp1", "fsdp2"])
def test_the_first_of_many_ranks_stands_for_all(wrapper, job, run_forked):
    done = job("--ranks", 64, "--gpus", 8, "a.py", wrapper, runner=run if wrapper == "fsdp2" else run_forked)
    (gpu,) = done.report["gpus"]
    assert (done.stdout, gpu["ranks"], done.report["run"]["error"]) == ("64 64\n", 64, ""), done.stderr
    assert gpu["breakdown"]["optimizer_state"] == pytest.approx(2 * WEIGHTS / 64, abs=MIB)
    assert 4 * WEIGHTS / 64 < gpu["peak_allocated"] < 4 * WEIGHTS / 64 + 6 * WEIGHTS / 16


def test_a_program_that_spawns_many_ranks_runs_only_the_first(job):
    done = job("--gpus", 5, "a.py", "spawn")
    assert (done.stdout, [each["ranks"] for each in done.report["gpus"]]) == ("5 5\n", [5]), done.stderr

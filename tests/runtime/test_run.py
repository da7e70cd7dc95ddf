import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import torch
from running import each_gpu, needs_a_gpu, run
from samples import notebook

pytestmark = pytest.mark.runs

SIMULATED = ("--device", "simulated-cuda")


def test_passes_arguments_streams_and_status_through(project):
    project("pkg/helper.py", "WORD = 'imported'\n")
    project("pkg/a.py", "import sys, helper\nprint(__name__, helper.WORD, sys.argv, input())\nsys.exit(7)\n")
    done = run("--device", "cpu", "pkg/a.py", "--steps", "-m", input="typed\n")
    assert (done.returncode, done.stdout) == (7, "__main__ imported ['pkg/a.py', '--steps', '-m'] typed\n")
    assert done.stderr == "torchlint: running on cpu\n"


def test_traceback_is_the_programs_own(project):
    file = project("a.py", "import torch\ntorch.nn.functional.softmax(torch.ones(2), dim=3)\n")
    alone = subprocess.run([sys.executable, file], capture_output=True, text=True)
    done = run(*SIMULATED, "-o", "found.txt", file)
    assert done.returncode == alone.returncode
    assert [line for line in done.stderr.splitlines() if not line.startswith("torchlint:")] == alone.stderr.splitlines()


def test_the_machine_is_as_asked(project, run_forked):
    project(
        "a.py", "import torch\nprint(torch.cuda.device_count(), torch.cuda.mem_get_info(2)[1])\ntorch.ones(1).cuda(3)\n"
    )
    done = run_forked(*SIMULATED, "--gpus", "3", "--gpu-memory", "11GB", "a.py")
    assert (done.stdout, "invalid device ordinal" in done.stderr) == ("3 11000000000\n", True)


def test_steps_stops_a_program_that_catches_everything(project, run_forked):
    code = "import torch\nw = torch.nn.Parameter(torch.ones(1))\nsgd = torch.optim.SGD([w], lr=1)\n"
    project(
        "a.py", code + "while True:\n    try:\n        print('step')\n        sgd.step()\n    except Exception: pass\n"
    )
    done = run_forked("--device", "cpu", "--steps", "2", "a.py")
    assert (done.returncode, done.stdout, "stopped after 2 steps" in done.stderr) == (0, "step\nstep\n", True)


def test_module(project, run_forked):
    project("test_a.py", "import torch\ndef test_a():\n    assert torch.ones(1, device='cuda').is_cuda\n")
    done = run_forked(*SIMULATED, "-m", "pytest", "-q", "-p", "no:cacheprovider")
    assert (done.returncode, "1 passed" in done.stdout) == (0, True)


def test_notebook(project, run_forked):
    cells = [
        "%matplotlib inline\nimport asyncio, torch",
        "md:text",
        "await asyncio.sleep(0)\nx = torch.ones(2)",
        "x.cuda() + x",
    ]
    project("a.ipynb", notebook(*cells))
    done = run_forked(*SIMULATED, "a.ipynb")
    assert 'a.ipynb:cell 4", line 1, in <module>\n    x.cuda() + x' in done.stderr


@each_gpu
def test_single_rank_of_a_distributed_job(project, gpu, run_on):
    project(
        "a.py",
        """\
import os, torch, torch.distributed as dist
dist.init_process_group("nccl")
rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda(), device_ids=[rank])
optimizer = torch.optim.Adam(model.parameters())
for _ in range(3):
    loss = model(torch.ones(4, 2)).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
dist.all_reduce(loss.detach())
dist.barrier(device_ids=[rank])
print(dist.get_world_size(), loss.device)
dist.all_reduce(loss.detach().cpu())
""",
    )
    done = run_on("--device", gpu, "--launcher", "torchrun", "a.py")
    assert done.stdout.splitlines()[-1:] == ["1 cuda:0"], done.stderr
    assert "RuntimeError: No backend type associated with device type cpu" in done.stderr


def test_what_cannot_be_simulated_is_not_called_a_bug(project, run_forked):
    project("a.py", "import torch\ntorch.cuda.CUDAGraph()\n")
    done = run_forked(*SIMULATED, "--output-format", "json", "a.py")
    assert (done.stdout, "can't simulate this" in done.stderr) == ("[]\n", True)


def test_interpreter_without_torch(project, tmp_path):
    venv.create(tmp_path / "bare")
    project("a.py", "")
    done = run("--python", tmp_path / "bare", "a.py")
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "can't import torch" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("words", [["missing.py"], ["--gpu-memory", "11", "a.py"], ["--python", "nowhere", "a.py"]])
def test_wrong_usage(project, cli, words):
    project("a.py", "")
    assert [cli(name, *words).exit_code for name in ("run", "verify")] == [2, 2]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_a_gpu)])
def test_the_program_is_the_first_to_ask_for_cuda(project, device):
    spy = "import torch\nasked, real = [], torch.cuda.is_available\n"
    spy += "torch.cuda.is_available = lambda: asked.append(1) or real()\n"
    project("site/sitecustomize.py", spy)
    project("a.py", "import sitecustomize, torch\nprint(sitecustomize.asked, torch.cuda.is_initialized())\n")
    assert run("--device", device, "a.py", env=os.environ | {"PYTHONPATH": "site"}).stdout == "[] False\n"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_missing_device_is_refused_before_the_program_runs(project, run_forked):
    done = run_forked("--device", "cuda", project("a.py", "print('ran')\n"))
    assert (done.returncode, done.stdout, "no cuda device; try simulated-cuda" in done.stderr) == (2, "", True)


def test_a_reused_descriptor_is_not_written_to(project, run_forked):
    program = "import os\nos.closerange(3, 99)\nfiles = [open(f'{i}.csv', 'w') for i in range(20)]\n"
    run_forked("--device", "cpu", project("a.py", program), cwd=Path.cwd())
    assert [each.read_text() for each in Path.cwd().glob("*.csv")] == [""] * 20


def test_a_warning_names_the_programs_line(project, run_forked):
    file = project("a.py", "import torch\ntorch.nn.functional.softmax(torch.ones(2, 2))\n")
    assert "a.py:2: UserWarning: Implicit dimension" in run_forked(*SIMULATED, file, cwd=Path.cwd()).stderr


def test_the_loops_of_a_package_in_a_folder_of_its_own_are_not_cut(project, run_forked):
    project("extra/commands-1.dist-info/METADATA", "")
    project("extra/commands.py", "def call(functions):\n    for each in functions:\n        each()\n")
    program = """\
import sys, torch
sys.path.append("extra")
import commands
sgd = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1)
def train():
    while True:
        sgd.step()
commands.call([train, lambda: print("evaluated")])
"""
    assert (
        run_forked("--device", "cpu", "--steps", "2", project("a.py", program), cwd=Path.cwd()).stdout == "evaluated\n"
    )

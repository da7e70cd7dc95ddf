import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.runs

CONFTEST = "import torch\nassert torch.cuda.device_count() == 2\n"
TESTS = """\
import concurrent.futures, multiprocessing, os, subprocess, sys, unittest
import pytest, torch, torch.distributed as dist

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

def mix():
    left = torch.ones(3)
    right = torch.ones(3).cuda()
    return left + right

def test_passes_in_full(tmp_path):
    model = torch.nn.Linear(2, 1).to("cuda:1")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(50):
        optimizer.step()
    assert (step, str(model.weight.device), torch.cuda.get_device_name()) == (49, "cuda:1", "Tesla T4")
    open("written", "w").close()

def test_passes_with_the_error_unchanged():
    with pytest.raises(RuntimeError, match="cuda:0 and cpu!$"):
        mix()

@pytest.mark.xfail(strict=True)
def test_expected():
    mix()

def test_cause_here():
    mix()

class Case(unittest.TestCase):
    def test_cause_in_a_unittest(self):
        mix()

def test_cause_in_a_thread():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(mix).result()

def rank(number, meeting):
    dist.init_process_group("nccl", meeting, rank=number, world_size=2)
    total = torch.ones(1, device=number)
    dist.all_reduce(total)
    assert total.item() == 2
    dist.destroy_process_group()
    if number:
        mix()

def test_cause_in_a_rank(tmp_path):
    torch.multiprocessing.spawn(rank, (f"file://{tmp_path}/meeting",), nprocs=2)

def collate(batch):
    return mix()

def test_cause_in_a_loader():
    list(torch.utils.data.DataLoader([1], num_workers=1, collate_fn=collate, multiprocessing_context="forkserver"))

def test_passes_with_forked_workers():
    loader = torch.utils.data.DataLoader([1, 2], 2, num_workers=1, multiprocessing_context="fork", pin_memory=True)
    assert [each.cuda().sum().item() for each in loader] == [3]

def test_cause_in_a_script():
    subprocess.run([sys.executable, "-c", "import test_gpu; test_gpu.mix()"], env={"PYTHONPATH": "."}, check=True)

def test_limit():
    torch.cuda.CUDAGraph()

def test_own_failure():
    assert "Torch not compiled with CUDA enabled" == ""
"""
SETTINGS = """\
[pytest]
addopts = --simulated-cuda --simulated-gpus=2 --simulated-gpu=T4
junit_logging = system-err
"""


def run_pytest(*arguments, cwd=None, **variables):
    """With only the plugins that it needs, by the names of their entry points: the others take seconds to load."""
    words = [sys.executable, "-m", "pytest", "-p", "torchlint", "-p", "xdist", *arguments]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
    return subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)


@pytest.fixture
def suite(project):
    files = {"pytest.ini": SETTINGS, "conftest.py": CONFTEST, "test_gpu.py": TESTS}
    for name, text in (files | {"test_kernels.py": "import flash_attn_2_cuda\n"}).items():
        project(name, text)


def outcomes(file):
    """Each test's ending, and all that the report says of it."""
    cases = ElementTree.parse(file).iter("testcase")
    return {case.get("name"): (case[0].tag if len(case) else "", "".join(case.itertext())) for case in cases}


def has_the_cause(text):
    made = re.search(r"test_gpu.py:7: the tensor \[3\] on cpu is made here\n.*left = torch.ones\(3\)", text)
    return bool(made) and "test_gpu.py:8: the tensor [3] on cuda:0 is moved here" in text


def test_a_projects_gpu_tests_run_and_their_failures_show_the_cause(suite, tmp_path):
    done = run_pytest("--junitxml=report.xml")
    assert "torchlint: CUDA is simulated, and computed on the CPU (2 x Tesla T4)\n" in done.stdout, done.stderr
    assert "7 failed, 3 passed, 2 skipped, 1 xfailed" in done.stdout, done.stdout
    assert "torchlint: 2 skipped for needing a real GPU" in done.stdout
    assert ("runtime/guest" in done.stdout, (tmp_path / "written").exists()) == (False, True)
    found = outcomes("report.xml")
    assert {name for name, (_, text) in found.items() if has_the_cause(text)} == set(
        re.findall(r"test_cause\w+", TESTS)
    )
    assert "can't simulate: CUDA graphs need a real GPU" in found["test_limit"][1]
    assert (found["test_kernels"][0], found["test_own_failure"][0]) == ("skipped", "failure")


def test_under_xdist(suite):
    done = run_pytest("-n", "1", "-k", "cause_here or cause_in_a_thread or unchanged or limit")
    assert "2 failed, 1 passed, 2 skipped" in done.stdout, done.stdout
    assert ("CUDA is simulated" in done.stdout, "2 skipped for needing" in done.stdout) == (True, True)
    assert has_the_cause(done.stdout)


@pytest.mark.parametrize("words", [[], ["--simulated-cuda", "--simulated-gpus=2", "--no-simulated-cuda"]])
def test_it_does_nothing_unless_it_is_asked(project, words):
    project(
        "test_a.py",
        "import os, sys\ndef test_a():\n    assert [e for e in sys.modules if 'torch' in e] == ['pytest_torchlint']\n"
        "    assert 'TORCHLINT_SIMULATED_CUDA' not in os.environ\n",
    )
    done = run_pytest(*words)
    assert (done.returncode, "simulated" in done.stdout) == (0, False), done.stdout


def test_a_test_that_imports_torchlint_gets_it_as_it_is(project):
    project("as_for_a_wheel.py", "import pytest\npytest.register_assert_rewrite('torchlint')\n")
    project("test_a.py", "import torchlint\ndef test_a():\n    assert '@pytest_ar' not in vars(torchlint)\n")
    done = run_pytest("-p", "as_for_a_wheel")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("option", "torch", "message"),
    [
        ("--simulated-gpus=0", "", "must be 1 or more"),
        ("--simulated-gpu=voodoo", "", "choose from 3070, "),
        ("--simulated-cuda", "sys.modules['torch'] = None", "needs torch, which is not installed"),
        ("--simulated-cuda", "import torch; del torch.overrides.redispatch_function", "(2.13 has them)"),
    ],
)
def test_what_cannot_work_is_a_usage_error(project, option, torch, message):
    project("earlier.py", f"import sys\n{torch}\n")
    done = run_pytest("-p", "earlier", option)
    assert (done.returncode, message in done.stderr) == (pytest.ExitCode.USAGE_ERROR, True), done.stderr


def test_the_device_of_a_run_wins(project, run_forked):
    project("test_a.py", "import torch\ndef test_a():\n    assert not torch.cuda.is_available()\n")
    done = run_forked("--device", "cpu", "-m", "pytest", "--simulated-cuda")
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout + done.stderr

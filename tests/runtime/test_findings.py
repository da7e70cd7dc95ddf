import json
from pathlib import Path

import pytest
import torch
from marked_runs import assert_findings_are_as_marked
from running import each_gpu, run
from samples import notebook

import torchlint
from torchlint.cli.output import FORMATS
from torchlint.testing import read_cases

pytestmark = pytest.mark.runs

SIMULATED = ("--device", "simulated-cuda")
MISMATCH = "import torch\nx = torch.ones(3)\nprint('out')\nx + torch.ones(3).cuda()\n"


@each_gpu
@pytest.mark.parametrize("case", read_cases(Path(__file__).with_name("crashes.md"), True), ids=lambda case: case.title)
def test_crash_has_its_cause(case, gpu, run_on, tmp_path):
    done, _ = assert_findings_are_as_marked(case, run_on, tmp_path, "--device", gpu)
    assert "runtime/guest" not in done.stderr


def test_findings_follow_on_standard_error(project, run_forked):
    done = run_forked(*SIMULATED, project("a.py", MISMATCH), cwd=Path.cwd())
    assert (done.returncode, done.stdout) == (1, "out\n")
    assert done.stderr.index("Traceback") < done.stderr.index("error[TL102 device-mismatch]")


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_goes_to_a_file(project, run_forked, name):
    done = run_forked(*SIMULATED, "--output-format", name, "-o", "found", project("a.py", MISMATCH), cwd=Path.cwd())
    assert (done.returncode, done.stdout, "TL102" in Path("found").read_text()) == (1, "out\n", True)


def test_source_is_not_overwritten_and_nothing_runs(project, cli):
    done = cli("run", "-o", "a.py", str(project("a.py", "open('ran', 'w')\n")))
    assert (done.exit_code, Path("ran").exists(), Path("a.py").read_text()) == (2, False, "open('ran', 'w')\n")


def test_findings_of_check_are_confirmed_or_not_seen(project, run_forked):
    program = """\
import sys, torch
torch.ones(1)
torch.load(sys.argv[1])
def unused(path):
    return torch.load(path)
if len(sys.argv) > 5:
    torch.load(sys.argv[5])
torch.ones(3) + torch.ones(3).cuda()
torch.load(sys.argv[2])
"""
    torch.save(torch.ones(1), "w.pt")
    done = run_forked(*SIMULATED, "--output-format", "json", project("a.py", program), "w.pt", cwd=Path.cwd())
    assert [(each["name"], each["check"]) for each in json.loads(done.stdout)] == [("device-mismatch", "confirmed")]
    assert [line.split(None, 1)[1] for line in done.stderr.splitlines() if ": TL" in line] == [
        "confirmed a.py:8:1: TL102 device-mismatch",
        "not seen  a.py:3:1: TL301 load-without-map-location",
    ]


def test_fault_that_a_comment_on_its_trace_silences_is_not_called_unseen(project, run_forked):
    program = """\
import torch
model = torch.nn.Linear(2, 1).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(20):
    model(torch.ones(2, device="cuda")).sum().backward()  # torchlint: ignore[TL406]
    optimizer.step()
"""
    assert [each.code for each in torchlint.check_source(program)] == ["TL406"]
    done = run_forked(*SIMULATED, project("a.py", program), cwd=Path.cwd())
    assert (done.returncode, "TL406" in done.stderr) == (0, False)


def test_notebook_finding_names_its_cells(project, run_forked):
    file = project("a.ipynb", notebook("import torch", "md:text", "x = torch.ones(len(dir()))", "x.view(1000)"))
    (found,) = json.loads(run_forked(*SIMULATED, "--output-format", "json", file, cwd=Path.cwd()).stdout)
    assert (found["name"], found["cell"], [step["cell"] for step in found["trace"]]) == ("impossible-view", 4, [3])


def test_failed_tests_have_their_origins(project, run_forked):
    tests = """\
import pytest, torch
@pytest.fixture
def weights():
    return torch.ones(3)
def test_mixed(weights):
    weights + torch.ones(3).cuda()
def test_wrong():
    assert 1 == 2
def test_expected(weights):
    with pytest.raises(RuntimeError):
        weights.view(2)
@pytest.mark.xfail
def test_known(weights):
    weights.view(2)
"""
    project("test_a.py", tests)
    done = run_forked(*SIMULATED, "--write", "--output-format", "json", "-o", "found.json", "-m", "pytest", "-q")
    (found,) = json.loads(Path("found.json").read_text())
    assert (done.returncode, found["name"], found["location"]["row"]) == (1, "device-mismatch", 6)
    assert 4 in [step["location"]["row"] for step in found["trace"]]
    assert ("2 failed, 1 passed, 1 xfailed" in done.stdout, "runtime/guest" in done.stdout) == (True, False)


def test_child_processes_have_the_gpu_and_their_own_start(project):
    project(
        "tools/child.py",
        "import sys, torch\nprint(sys.argv, __name__, torch.ones(1).cuda().device, sys.path[0][-5:])\n",
    )
    project("site/sitecustomize.py", "print('their own')\n")
    parent = """\
import os, subprocess, sys
os.system(f"{sys.executable} tools/child.py 1")
subprocess.run([sys.executable, "-c", "import sys; print('torch' in sys.modules)"], env={"PYTHONPATH": "site"})
subprocess.run([sys.executable, "-m", "bug"], check=True)
"""
    project("bug.py", MISMATCH)
    done = run(*SIMULATED, "--write", "--output-format", "concise", "-o", "found", project("a.py", parent))
    assert done.stdout == "['tools/child.py', '1'] __main__ cuda:0 tools\ntheir own\nFalse\nout\n"
    assert [line.split()[:2] for line in Path("found").read_text().splitlines()] == [["bug.py:4:1:", "TL102"]]

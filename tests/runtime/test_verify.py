import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import psutil
import pytest
from running import command, each_gpu, verdicts, verify
from samples import notebook

import torchlint
from torchlint.runtime import verification
from torchlint.runtime.candidates import Candidates
from torchlint.runtime.job import Job
from torchlint.runtime.sources import open_program
from torchlint.runtime.trials import Trials

pytestmark = pytest.mark.runs

TRAINING = """\
import torch
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.Adam(model.parameters())
model.to(device)
while True:
    model(torch.randn(2, device=device)).backward()
    optimizer.step()
    optimizer.zero_grad()
"""
SLEEPER = """\
import subprocess, sys, time
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)", sys.argv[1]])
time.sleep(300)
"""


def test_writes_only_what_the_runs_showed_right(project):
    unreached = "def resume(model):\n    model.load_state_dict(torch.load('a.pt'))\n"
    helpers = project("helpers.py", f"import torch\n{unreached}")
    script = project("a.py", "import helpers\n" + TRAINING)
    status, result = verify("--device", "cpu", "--device", "simulated-cuda", "--fix", "a.py")
    assert (status, result["runs"]) == (0, 4)
    assert [set(each.values()) for each in verdicts(result)] == [{"preserves"}, {"not reached"}]
    assert [device["simulated"] for device in result["devices"]] == [False, True]
    assert "model.to(device)\noptimizer = " in script.read_text()
    assert helpers.read_text() == f"import torch\n{unreached}"


@each_gpu
def test_one_bug_hides_the_next_in_a_notebook_that_needs_a_gpu(project, gpu, run_on):
    project("helpers.py", "import torch\ndef pick(name=None):\n    return torch.device(name)\n")
    cells = ["import torch, helpers\nmodel = torch.nn.Linear(2, 1).cuda()\nhelpers.pick()", "model(torch.ones(2))"]
    project("a.ipynb", notebook(*cells))
    status, result = verify("--device", "cpu", "--device", gpu, "--fix", "a.ipynb", runner=run_on)
    assert (status, verdicts(result)) == (0, [{"cpu": "still fails", gpu: "repairs"}] * 2)
    assert torchlint.check(".") == []


@pytest.mark.parametrize(
    ("wrong_move", "verdict"), [("model.to('meta')", "breaks"), ("model.weight.data += 1", "changes")]
)
def test_wrong_fix_is_caught(project, wrong_move, verdict, forked_trials):
    script = project("a.py", TRAINING)
    (finding,) = torchlint.check(script)
    edit = torchlint.Edit(finding.location, finding.end_location, wrong_move)
    candidates = Candidates({script: open_program(script)}, [replace(finding, fix=replace(finding.fix, edits=(edit,)))])
    job = Job(sys.executable, script, steps=2)

    result = verification.verify(candidates, ["cpu"], partial(Trials, job, candidates, 300, True))
    result.write()
    assert (result.devices[0].outcomes[0].verdict, result.has_failed) == (verdict, verdict == "breaks")
    assert script.read_text() == TRAINING


EMA = """\
import torch
def resume(path, ema):
    ema.load_state_dict(torch.load(path))
class Average:
    def load_state_dict(self, state):
        self.shadow = state
device = "cuda" if torch.cuda.is_available() else "cpu"
model, ema = torch.nn.Linear(2, 1).to(device), Average()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.save(model.weight.data, "ema.pt")
resume("ema.pt", ema)
for step in range(1, 10**9):
    optimizer.step()
    if step % 5000 == 0:
        ema.shadow.lerp_(model.weight.data, 0.1)
"""


def try_edit(script, old, new, device="cpu", timeout=300):
    """Verifies an unsafe fix that replaces some text."""
    lines = script.read_text().splitlines()
    row = next(i for i, line in enumerate(lines) if old in line)
    start, end = (torchlint.Location(row + 1, lines[row].index(old) + 1 + size) for size in (0, len(old)))
    fix = torchlint.Fix("unsafe", "", (torchlint.Edit(start, end, new),))
    finding = torchlint.Finding("TL000", "test", "error", "", script, None, start, end, fix=fix)
    candidates = Candidates({script: open_program(script)}, [finding])
    trials = partial(Trials, Job(sys.executable, script, steps=3), candidates, timeout, True)
    result = verification.verify(candidates, [device], trials)
    return result.devices[0].outcomes[0], bool(result.accepted)


@each_gpu
def test_fix_that_would_crash_at_a_late_step(project, gpu, forked_trials):
    outcome, is_accepted = try_edit(project("a.py", EMA), "load(path)", "load(path, map_location='cpu')", gpu)
    assert (outcome.verdict, outcome.detail.endswith("(at a.py:15)"), is_accepted) == ("breaks", True, False)


def test_fix_that_changes_only_the_evaluation(project, forked_trials):
    program = """\
import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(torch.nn.functional.dropout(x, 0.5))
model = Net(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(10**9):
    model(torch.ones(8, 4)).sum().backward()
    optimizer.step()
model.eval()(torch.ones(8, 4))
"""
    outcome, _ = try_edit(project("a.py", program), "0.5", "0.5, self.training")
    assert (outcome.verdict, outcome.detail.startswith("the outputs differ")) == ("changes", True)


def test_failure_that_the_cut_caused_is_not_the_programs(project, forked_trials):
    program = TRAINING.replace("while True", "for step in range(30)") + "assert step == 29\n"
    outcome, is_accepted = try_edit(project("a.py", program), "model.to(device)", "model = model.to(device)")
    assert (outcome.verdict, is_accepted) == ("preserves", True)


def test_failure_after_training_is_found(project, run_forked):
    project("a.py", TRAINING + "model.weight.data.numpy()\n")
    status, result = verify("--device", "simulated-cuda", "--select", "TL301", "a.py", runner=run_forked)
    before = result["devices"][0]["before"]
    assert (status, before["ending"], before["place"], before["cut_loops"]) == (1, "failed", "a.py:10", ["a.py:6"])


def test_child_processes_run_the_fixed_code(project):
    helper = project("b.py", "VALUE = 1\n")
    script = project("a.py", "import b, os, sys\nos.system(sys.executable + ' -c \\'import b; print(b.VALUE)\\'')\n")
    edit = torchlint.Edit(torchlint.Location(1, 9), torchlint.Location(1, 10), "2")
    fix = torchlint.Fix("safe", "", (edit,))
    finding = torchlint.Finding("TL000", "test", "error", "", helper, None, edit.location, edit.end_location, fix=fix)
    candidates = Candidates({helper: open_program(helper)}, [finding])
    assert Trials(Job(sys.executable, script), candidates, 300, True, "cpu")(frozenset({0})).output == "2\n"
    assert helper.read_text() == "VALUE = 1\n"


def test_program_that_fails_everywhere_exits_1(project):
    project("a.py", "raise ValueError('no data')\n")
    done = subprocess.run(command("verify", "--device", "cpu", "a.py"), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "torchlint: 0 fixes to try on cpu: 1 run\n")
    assert done.stdout.startswith("cpu: ValueError: no data (at a.py:1)\n")


def sleepers(name):
    found = psutil.process_iter(["cmdline", "status"])
    return [p for p in found if (p.info["cmdline"] or [""])[-1] == name and "-c" in p.info["cmdline"]]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()


def test_timeout_ends_every_process(project, tmp_path):
    project("a.py", SLEEPER)
    status, result = verify("--device", "cpu", "--timeout", "8", "a.py", tmp_path)
    assert (status, result["devices"][0]["before"]["ending"]) == (0, "timeout")
    assert wait_until(lambda: not sleepers(str(tmp_path)))


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_ends_every_process(project, tmp_path, interrupt):
    project("a.py", SLEEPER)
    words = command("verify", "--device", "cpu", "a.py", tmp_path)
    # A shell's background job starts with SIGINT ignored.
    with subprocess.Popen(words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        assert wait_until(lambda: sleepers(str(tmp_path)))
        process.send_signal(interrupt)
    assert wait_until(lambda: not sleepers(str(tmp_path)))


@pytest.mark.downloads
def test_lora_fine_tuning_with_a_trainer(project):
    project(
        "a.py",
        """\
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

ids = AutoTokenizer.from_pretrained("distilbert/distilgpt2")("Tensors should stay together.").input_ids
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", device_map="auto")
model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
model.to("cuda")
arguments = TrainingArguments("out", num_train_epochs=100, per_device_train_batch_size=2, save_steps=1)
Trainer(model, arguments, train_dataset=[{"input_ids": ids, "labels": ids}] * 8).train()
""",
    )
    status, result = verify("--device", "simulated-cuda", "a.py")
    assert (status, verdicts(result)) == (0, [{"simulated-cuda": "preserves"}])
    assert result["devices"][0]["after"]["ending"] == "stopped"

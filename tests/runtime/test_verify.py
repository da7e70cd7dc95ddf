import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest
from running import command, each_gpu, verdicts, verify
from samples import notebook

import torchlint
from torchlint.runtime import verification
from torchlint.runtime.candidates import Candidates
from torchlint.runtime.job import Job
from torchlint.runtime.launching import run_trial
from torchlint.runtime.sources import open_program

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
def test_one_bug_hides_the_next_in_a_notebook_that_needs_a_gpu(project, gpu):
    project("helpers.py", "import torch\ndef pick(name=None):\n    return torch.device(name)\n")
    cells = ["import torch, helpers\nmodel = torch.nn.Linear(2, 1).cuda()\nhelpers.pick()", "model(torch.ones(2))"]
    project("a.ipynb", notebook(*cells))
    status, result = verify("--device", "cpu", "--device", gpu, "--fix", "a.ipynb")
    assert (status, verdicts(result)) == (0, [{"cpu": "still fails", gpu: "repairs"}] * 2)
    assert torchlint.check(".") == []


@pytest.mark.parametrize(
    ("wrong_move", "verdict"), [("model.to('meta')", "breaks"), ("model.weight.data += 1", "changes")]
)
def test_wrong_fix_is_caught(project, wrong_move, verdict):
    script = project("a.py", TRAINING)
    (finding,) = torchlint.check(script)
    edit = torchlint.Edit(finding.location, finding.end_location, wrong_move)
    candidates = Candidates({script: open_program(script)}, [replace(finding, fix=replace(finding.fix, edits=(edit,)))])
    job = Job(sys.executable, script, steps=2)

    result = verification.verify(
        candidates, ["cpu"], lambda d, chosen: run_trial(job, d, candidates.sources(chosen), 300)
    )
    result.write()
    assert (result.devices[0].outcomes[0].verdict, result.has_failed) == (verdict, verdict == "breaks")
    assert script.read_text() == TRAINING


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

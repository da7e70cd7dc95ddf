"""A trial sees its own writes, and the user's files never do."""

import sys

import pytest

from torchlint.runtime.job import Job
from torchlint.runtime.launching import run_trial

pytestmark = pytest.mark.runs

FILE_OPERATIONS = """\
import glob, os, pathlib, shutil, sqlite3, tempfile
import numpy as np, torch
from safetensors.torch import load_file, save_file

with open("logs/run.txt", "a") as log:
    log.write("new")
assert pathlib.Path("logs/run.txt").read_text() == open("link.txt").read() == "oldnew"
pathlib.Path("link.txt").write_text("through a link")
torch.save(torch.ones(2), "best.pt")
assert torch.load("best.pt", mmap=True).sum() == 2
torch.jit.script(torch.nn.Linear(1, 1)).save("scripted.pt")
torch.jit.load("scripted.pt")
save_file({"w": torch.ones(1)}, "model.safetensors")
assert load_file("model.safetensors")["w"] == 1
np.save("array.npy", np.ones(1))
sqlite3.connect("runs.db").execute("create table runs (loss)")

os.rename("logs", "moved")
assert (os.path.exists("logs"), os.listdir("moved")) == (False, ["run.txt"])
shutil.rmtree("out/checkpoint-1")
os.makedirs("out/checkpoint-1/deep")
shutil.copytree("moved", "out/copy")
assert sorted(glob.glob("out/*/*")) == ["out/checkpoint-1/deep", "out/copy/run.txt"]
assert sorted(path.name for path in pathlib.Path("out").rglob("*.txt")) == ["run.txt"]
os.remove("best.pt")
assert not os.path.exists("best.pt")
with tempfile.NamedTemporaryFile(dir="out", delete=False) as file:
    file.write(b"atomic")
os.replace(file.name, "best.pt")
with tempfile.TemporaryDirectory() as folder:
    shutil.move("best.pt", folder)
    shutil.move(os.path.join(folder, "best.pt"), "back.pt")
os.link("keep.txt", "hard.txt")
os.symlink("keep.txt", "soft.txt")
for name in ("hard.txt", "soft.txt"):
    pathlib.Path(name).write_text("changed")
os.chdir("out/copy")
open("../../keep.txt", "w").close()
assert open("../../back.pt").read() == "atomic"
for fails, error in ((lambda: open("no/such", "w"), FileNotFoundError), (lambda: os.mkdir("."), FileExistsError)):
    try:
        fails()
    except error:
        continue
    raise AssertionError(error)
"""
ROTATING_TRAINER = """\
import os
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=8))
arguments = TrainingArguments(
    "out", max_steps=3, save_steps=1, save_total_limit=1, push_to_hub=True, hub_model_id="nobody/nothing"
)
rows = [{"input_ids": [1, 2], "labels": [1, 2]}] * 8
trainer = Trainer(model, arguments, train_dataset=rows)
trainer.train()
trainer.push_to_hub()
assert [name for name in os.listdir("out") if name.startswith("checkpoint")] == ["checkpoint-3"]
GPT2LMHeadModel.from_pretrained("out/checkpoint-3")
assert os.environ["WANDB_MODE"] == "disabled"
"""


@pytest.mark.parametrize("program", [FILE_OPERATIONS, ROTATING_TRAINER], ids=["files", "trainer"])
def test_trial_changes_no_file(project, tmp_path, monkeypatch, program):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # a push that got through would raise
    for name in ("logs/run.txt", "best.pt", "keep.txt", "model.safetensors", "out/checkpoint-1/model.safetensors"):
        project(name, "old")
    (tmp_path / "link.txt").symlink_to("logs/run.txt")
    script = project("a.py", program)

    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = snapshot()
    report = run_trial(Job(sys.executable, script), "cpu", {}, timeout=300)
    assert (report.ending, report.error, report.place) == ("finished", "", "")
    assert snapshot() == before


SPAWNED_WRITER = """\
import multiprocessing, pathlib
def write():
    pathlib.Path("best.pt").write_text("new")
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=write)
    worker.start()
    worker.join()
    assert pathlib.Path("best.pt").read_text() == "new"
"""


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        (SPAWNED_WRITER, "finished"),
        ("import os\nos.system('echo cleaning && rm -f best.pt')", "unusable"),
        ("import subprocess\nsubprocess.run('echo new > best.pt', shell=True)", "unusable"),
        ("import subprocess\nsubprocess.run('ls 2>/dev/null', shell=True)", "finished"),
        ("import os\nos.unlink('best.pt', dir_fd=os.open('.', os.O_RDONLY))", "unusable"),
        ("from torch.serialization import save\nsave(1, 'best.pt')", "finished"),
        ("import torch\ntorch.multiprocessing.spawn(print, nprocs=2)", "unusable"),
    ],
    ids=["spawned", "rm", "redirection", "harmless", "dir_fd", "save", "ranks"],
)
def test_child_processes_change_no_file(project, program, ending):
    checkpoint = project("best.pt", "old")
    report = run_trial(Job(sys.executable, project("a.py", program)), "cpu", {}, timeout=300)
    assert (report.ending, checkpoint.read_text()) == (ending, "old")

"""A short run cuts its long loops, and reaches the whole program."""

import sys
import textwrap

import pytest

from torchlint.runtime.candidates import Candidates
from torchlint.runtime.job import Job
from torchlint.runtime.trials import Trials

pytestmark = pytest.mark.runs

SET_UP = """\
import itertools, time, torch
model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
steps = 0
def step():
    global steps
    optimizer.zero_grad()
    model(torch.ones(2)).sum().backward()
    optimizer.step()
    steps += 1
"""
# Each is the body of a function. After it: how many steps it takes, and what it leaves in `seen`.
SHAPES = {
    "while": ("while True:\n    step()\nseen.append('after')", 3, ["after"]),
    "else": ("for i in range(999):\n    step()\nelse:\n    seen.append(i)", 3, [2]),
    "short": ("for i in range(2):\n    step()", 2, []),
    "epochs": ("for epoch in range(99):\n    for _ in range(99):\n        step()\n    seen.append(epoch)", 6, [0, 1]),
    "phases": ("for phase in ('a', 'b', 'c', 'd'):\n    step()\n    seen.append(phase)", 4, list("abcd")),
    "comprehension": ("seen.append(len([step() for _ in itertools.count()]))", 3, [3]),
    "generator": ("def batches():\n    while True:\n        yield len('')\nfor _ in batches():\n    step()", 3, []),
    "data": ("seen.append(sum([len(str(i)) for i in range(100)]))", 0, [190]),
    "quick evaluation": ("seen.append(len([model(torch.ones(2)) for _ in range(50)]))", 0, [50]),
    "accumulation": (
        "for i in range(999):\n    model(torch.ones(2)).sum().backward()\n    if i % 8 == 7:\n        step()",
        3,
        [],
    ),
    "periodic": (
        "for i in range(9999):\n    step()\n    if i % 1000 == 0:\n        if i > 0:\n            seen.append('saved')",
        None,
        ["saved"],
    ),
    "worked out ahead": (
        "for i in range(1, 9999):\n    step()\n    is_due = i % 500 == 0\n    if is_due:\n        seen.append('due')",
        4,
        ["due"],
    ),
    "last step": (
        "for i in itertools.count(1):\n    step()\n    if i >= 10**6:\n        seen.append('final')\n        break\n"
        "    if i % 100 == 0:\n        seen.append('log')",
        5,
        ["log", "final"],
    ),
    "option": (
        "verbose = 0\nfor i in range(999):\n    step()\n    if verbose > 1 and i % 10 == 0:\n        seen.append(i)",
        3,
        [],
    ),
    "two parts": (
        "loader = None\nfor epoch in range(1):\n    for i in range(1, 999):\n        step()\n"
        "        if i % 50 == 0 and loader is not None:\n            seen.append('wrong')\n"
        "        if not i % 50 and epoch > 5:\n            seen.append('late')",
        4,
        ["late"],
    ),
    "schedule": (
        "import math\ndef rate(i):\n    if i < 100:\n        return i / 100\n    ratio = (i - 100) / 900\n"
        "    return math.sqrt(ratio)\nfor i in range(999):\n    step()\n    rate(i)",
        3,
        [],
    ),
    "late penalty": (
        "def total(i, loss):\n    if i > 100:\n        return loss + 1\n    return loss\n"
        "for i in range(999):\n    step()\n    seen.append(int(total(i, torch.zeros(()))))",
        5,
        [0, 0, 0, 0, 1],
    ),
    "error": ("for i in range(999):\n    step()\n    if i > 500:\n        raise ValueError", 3, []),
}


def trial(script, trials=None):
    trials = trials or Trials(Job(sys.executable, script, steps=3), Candidates({}, []), 300, True, "cpu")
    return trials(frozenset()), trials


def test_shapes_of_loops(project, forked_trials):
    functions = [
        f"def shape(seen):\n{textwrap.indent(body, '    ')}\n    return seen\n"
        f"before, seen = steps, shape([])\nprint({name!r}, {count and 'steps - before'}, seen)\n"
        for name, (body, count, _) in SHAPES.items()
    ]
    report, _ = trial(project("a.py", SET_UP + "".join(functions)))
    assert report.output.splitlines() == [f"{name} {count} {seen}" for name, (_, count, seen) in SHAPES.items()]
    assert (report.ending, report.untaken_branches, report.halted_at) == ("stopped", [], "")


def test_slow_evaluation_is_cut_at_the_same_pass_in_every_run(project, monkeypatch, forked_trials):
    program = "import os\nfor i in range(999):\n    model(torch.ones(2))\n    time.sleep(float(os.environ['DELAY']))\n"
    script = project("a.py", SET_UP + program + "print(i)")
    monkeypatch.setenv("DELAY", "0.5")
    slow, trials = trial(script)
    monkeypatch.setenv("DELAY", "0")
    quick, _ = trial(script, trials)
    assert (slow.output, slow.observed, slow.cut_loops) == (quick.output, quick.observed, ["a.py:12"])
    assert int(slow.output) < 5


def test_generators_with_no_seed_repeat(project):
    draws = "np.random.default_rng().random(), np.random.RandomState().rand(), np.random.rand(), Random().random()"
    script = project("a.py", f"import numpy as np\nfrom random import Random\nfor _ in 'ab': print({draws})")
    first, second = (trial(script)[0].output.split() for _ in range(2))
    assert (first, len(set(first))) == (second, 8)


def test_loop_of_an_unknown_library_halts_the_program(project, forked_trials, run_forked):
    script = project("a.py", SET_UP + "exec('while True: step()')\nprint('after')\n")
    report, _ = trial(script)
    assert (report.ending, report.halted_at, report.output) == ("stopped", "a.py:9", "")
    done = run_forked("--device", "simulated-cuda", "--steps", "2", script)
    assert "stopped after 2 steps, at a.py:9; the code after it never ran" in done.stderr


def test_run_takes_just_its_steps_and_forces_nothing(project, run_forked):
    loops = "for epoch in range(9):\n    for i in range(99):\n        step()\n        if i == 50: print('late')\n"
    done = run_forked("--device", "cpu", "--steps", "4", project("a.py", SET_UP + loops + "print(steps)"))
    assert (done.stdout, "never took the branch at a.py:14" in done.stderr) == ("4\n", True)


def test_compilers_still_read_instrumented_code(project, forked_trials):
    program = """\
def scaled(x):
    for i in range(3):
        if i > 1:
            x = torch.relu(x) * 2
    return x
class Net(torch.nn.Module):
    def forward(self, x):
        return scaled(x)
x = torch.ones(1)
compiled = torch.compile(scaled, fullgraph=True, backend="eager")
models = [torch.jit.script(scaled), compiled, torch.fx.symbolic_trace(Net()), torch.export.export(Net(), (x,)).module()]
print([each(x).item() for each in models], torch.vmap(model)(torch.ones(3, 2)).shape[0])
"""
    report, _ = trial(project("a.py", SET_UP + program))
    assert (report.error, report.output) == ("", "[2.0, 2.0, 2.0, 2.0] 3\n")


def test_lightning_validates_and_goes_on(project):
    program = """\
import torch, pytorch_lightning as pl
class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def training_step(self, batch, _):
        return self.layer(batch).sum()
    def validation_step(self, batch, _):
        self.log("loss", self.layer(batch).sum())
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
best = pl.callbacks.ModelCheckpoint(monitor="loss")
trainer = pl.Trainer(min_epochs=50, callbacks=[best], enable_progress_bar=False, enable_model_summary=False)
trainer.fit(Model(), *(torch.utils.data.DataLoader(torch.ones(size, 2)) for size in (500, 2)))
print(trainer.global_step, torch.load(best.best_model_path)["global_step"])
"""
    report, _ = trial(project("a.py", program))
    assert (report.error, report.output, report.cut_loops) == ("", "3 3\n", ["a.py:14"])


def test_one_spawned_rank_is_followed_to_an_abrupt_end(project):
    program = "import os\ndef train(rank):\n    while True:\n        step()\n"
    report, _ = trial(
        project(
            "a.py",
            SET_UP + program + "if __name__ == '__main__':\n    torch.multiprocessing.spawn(train)\n    os._exit(0)",
        )
    )
    assert (report.ending, report.steps, report.cut_loops) == ("stopped", 3, ["a.py:13"])

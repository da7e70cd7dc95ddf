"""Work grows about linearly with the shape of a program. It is counted in calls, which no other process can disturb."""

import cProfile
import gc
import pstats

import pytest

import torchlint
from torchlint.engine import scheduling
from torchlint.flow.machine import Machine

HEAD = "import torch\ndevice = 'cuda' if torch.cuda.is_available() else 'cpu'\n"
SETUP = "def main(a):\n    net = torch.nn.Linear(2, 2).to(device)\n    x = torch.ones(2, device=device)\n"
STEP = "    net(x).sum().backward()\n    optimizer.step()\n    optimizer.zero_grad()\n"
LEAF = "def f0(x):\n    return x + torch.ones(2, device=device)\n"


def repeated(template, n):
    return "".join(template.format(i=i, before=i - 1) for i in range(1, n + 1))


SHAPES = {
    "one name rebound": lambda n: SETUP + repeated("    x = net(x) + {i}\n", n),
    "many names": lambda n: SETUP + "    x0 = x\n" + repeated("    x{i} = x{before}.to(device) * 2\n", n),
    "training steps": lambda n: SETUP + "    optimizer = torch.optim.SGD(net.parameters())\n" + STEP * n,
    "findings": lambda n: SETUP + repeated("    net.load_state_dict(torch.load('{i}.pt'))\n", n),
    "branches in a row": lambda n: SETUP + repeated("    if a.on{i}:\n        x = net(x)\n", n),
    "early returns": lambda n: SETUP + repeated("    if a.on{i}:\n        return net(x)\n", n),
    "elif": lambda n: SETUP + "    if a == 0: pass\n" + repeated("    elif a == {i}: x = net(x)\n", n),
    "loops in a row": lambda n: SETUP + repeated("    for b in a.part{i}:\n        x = net(x)\n", n),
    "depth of calls": lambda n: LEAF + repeated("def f{i}(x):\n    return f{before}(x)\n", n),
    "fan-out": lambda n: repeated("def f{i}(x):\n    return x.to(device)\n", n) + SETUP + repeated("    f{i}(x)\n", n),
    "depth and fan-out": lambda n: LEAF + repeated("def f{i}(x):\n    return f{before}(f{before}(x))\n", n // 4),
    "sizes that hold an earlier one twice": lambda n: (
        "def main(x, k):\n    n = x.size(-1)\n"
        + "    n = max(n // 2, n // 3)\n    torch.ones(n) + torch.ones(k)\n" * (n // 8)
    ),
    "methods": lambda n: (
        "class Net(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        + repeated("        self.layer{i} = torch.nn.Linear(2, 2)\n", n)
        + repeated("    def f{i}(self, x):\n        return self.layer{i}(x)\n", n)
    ),
}


@pytest.fixture
def calls(monkeypatch, tmp_path):
    def count(code):
        profile = cProfile.Profile()
        with monkeypatch.context() as patched:
            check_file = scheduling.check_file
            patched.setattr(scheduling, "check_file", lambda *arguments: profile.runcall(check_file, *arguments))
            findings = torchlint.check_source(HEAD + code, tmp_path / "main.py")
        assert not [finding for finding in findings if finding.code.startswith("TL0")]
        return pstats.Stats(profile).total_calls

    return count


@pytest.mark.parametrize("shape", SHAPES)
def test_three_times_the_code_is_about_three_times_the_work(calls, shape):
    calls(SHAPES[shape](4))  # imports, and tables that are built once
    small, large = calls(SHAPES[shape](80)), calls(SHAPES[shape](240))
    assert large / small < 4.5  # halfway to quadratic would be 5.2


def test_an_imported_table_costs_next_to_nothing_until_it_is_used(tmp_path, monkeypatch):
    (tmp_path / "zoo.py").write_text("NAME = 'a'\nTABLE = [" + repeated("('m{i}', {i}), ", 2_000) + "]\n")
    steps = []
    evaluate = Machine.evaluate
    monkeypatch.setattr(Machine, "evaluate", lambda m, node: steps.append(node) or evaluate(m, node))
    torchlint.check_source("import zoo\nprint(zoo.NAME)\n", tmp_path / "main.py")
    assert len(steps) < 100
    torchlint.check_source("import zoo\nprint(zoo.TABLE)\n", tmp_path / "main.py")
    assert len(steps) > 2_000


def test_analysis_is_freed_without_the_collector(tmp_path):
    """Its guards and journal are most of a run's objects, and to go through them took a tenth of the time."""
    program = SETUP + (
        "    sizes = [len(each) for each in a if isinstance(each, (list, tuple))]\n"
        "    numpy.array(net(x).view(2, 1) + torch.ones(2))\n"
        "    return torch.device(a.get('device'))\n"
    )

    def machines():
        return {id(each) for each in gc.get_objects() if type(each) in (Machine, *Machine.__subclasses__())}

    gc.disable()
    earlier = machines()
    try:
        assert torchlint.check_source(HEAD + "import numpy\n" + program, tmp_path / "a.py")
        assert machines() <= earlier
    finally:
        gc.enable()

"""Work grows linearly with the number of findings. It is counted in calls, which no other process can disturb."""

import cProfile
import itertools
import re
import textwrap
from pathlib import Path

import pytest
from samples import notebook

from torchlint.config.settings import Settings
from torchlint.engine.files import check_file
from torchlint.engine.tasks import Task
from torchlint.reports import concise, full, github, gitlab, json, lsp, sarif
from torchlint.reports.text import Texts
from torchlint.rules.registry import all_rules
from torchlint.source.workspace import Workspace
from torchlint.testing import read_cases

PAGES = Path(__file__).parents[1] / "rules"
ALL_RULES = Settings(tuple(rule.code for rule in all_rules()))
HEAD = "import torch\nfrom torch import nn\nfrom torch.nn.init import normal\n"
STATEMENTS = {
    "renamed function": "nn.init.constant(w{i}, 0)",
    "imported function": "normal(w)",
    "fix that needs an import": "parser.add_argument('--local_rank', type=int)",
    "keyword": "layer{i} = nn.Linear(2, 2, biass=False)",
    "load": "state{i} = torch.load('{i}.pt'); model.load_state_dict(state{i})",
    "load into one variable": "state = torch.load('{i}.pt'); model.load_state_dict(state)",
    "save and load": "torch.save(nn.ReLU().state_dict(), '{i}.pt'); torch.load('{i}.pt').eval()",
    "conversion": "x = torch.ones(2); x.cuda(); print(x)",
    "after asserts": "assert ok{i}(); torch.ones(2).cuda() + torch.ones(2)",
    "None as a device": "torch.cuda.set_device(None)",
    "silenced": "nn.init.constant(w, 0)  # noqa: TL802",
    "unused suppression": "x = {i}  # torchlint: ignore[TL301]",
}
LAYOUTS = {
    "top level": ("a.py", lambda lines: HEAD + "\n".join(lines) + "\n"),
    "function": ("a.py", lambda lines: HEAD + "def main():\n" + "".join(f"    {line}\n" for line in lines)),
    "cells": ("a.ipynb", lambda lines: notebook(HEAD, *lines)),
}


def count_calls(action):
    profile = cProfile.Profile()
    profile.runcall(action)
    # pstats keeps an arbitrary one of the functions that share a label, as the methods of dataclasses do.
    return sum(each.callcount for each in profile.getstats())


def assert_linear(work, step, at):
    """Fits a parabola to three sizes. At the size `at`, its square term must still be the smaller one."""
    work(step)  # imports, and tables that are built once
    one, two, three = (work(step * factor) for factor in (1, 2, 3))
    square = (three - 2 * two + one) / 2
    assert square * (at / step) < two - one - 3 * square


@pytest.fixture
def check(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "requirements.txt").write_text("torch>=2.4")
    return lambda name, text, fix=None: check_file(Task(tmp_path / name, ALL_RULES, text.encode(), fix), Workspace())


@pytest.mark.parametrize(("kind", "layout"), list(itertools.product(STATEMENTS, LAYOUTS)))
def test_repeated_statement(check, kind, layout):
    name, lay_out = LAYOUTS[layout]

    def work(count):
        text = lay_out([STATEMENTS[kind].format(i=i) for i in range(count)])
        return count_calls(lambda: results.extend(check(name, text, fix) for fix in ("unsafe", "ignore")))

    results = []
    assert_linear(work, step=6, at=1_000)
    fixed, silenced = results[-2:]
    assert (fixed.error, silenced.error) == (None, None)
    assert (len(fixed.fixed) + len(fixed.findings) >= 18) != (kind == "silenced")


@pytest.mark.parametrize("rule", [rule for rule in all_rules() if rule.check], ids=lambda rule: rule.name)
def test_each_rules_wrong_program_in_many_functions(tmp_path, rule):
    (case,) = (each for each in read_cases(PAGES / f"{rule.name}.md") if each.title == "Wrong")
    case.write(tmp_path)
    body = textwrap.indent(case.files["main.py"], "    ")

    def work(count):
        own = (re.sub(r"\.pth?\b", f"{i}.pt", body) for i in range(count))  # each with its own checkpoints
        text = "".join(f"def f{i}():\n{each}" for i, each in enumerate(own))
        task = Task(tmp_path / "main.py", ALL_RULES, text.encode())
        return count_calls(lambda: errors.add(check_file(task, Workspace()).error))

    errors = set()
    assert_linear(work, step=2, at=300)
    assert errors == {None}


REDEFINED = {
    "function": next(each for each in read_cases(PAGES / "none-as-device.md") if each.title == "Wrong").files[
        "main.py"
    ],
    "function with a caller": "def pick(name=None):\n    return torch.device(name)\ndef main():\n    pick()\nmain()\n",
    "method": "class Job{i}:\n    def run(self, name=None):\n        return torch.device(name)\nJob{i}().run()\n",
    "initializer": "class Job:\n    def __init__(self, name=None):\n        self.device = torch.device(name)\nJob()\n",
}


@pytest.mark.parametrize("kind", REDEFINED)
def test_grading_a_fix_in_a_function_that_is_defined_again_and_again(check, kind):
    def work(count):
        text = HEAD + "".join(REDEFINED[kind].format(i=i) for i in range(count))
        return count_calls(lambda: results.append(check("a.py", text)))

    results = []
    assert_linear(work, step=6, at=1_000)
    assert [each.fix.applicability for each in results[-1].findings] == ["safe"] * 18


@pytest.mark.parametrize("output", [concise, full, github, gitlab, json, lsp, sarif], ids=lambda each: each.__name__)
def test_output_format(check, output):
    def work(count):
        text = LAYOUTS["function"][1](["nn.init.constant(w, 0)"] * count)
        result = check("a.py", text)
        assert len(result.findings) == count
        return count_calls(lambda: output.render(result.findings, Texts({result.path: text.encode()})))

    assert_linear(work, step=10, at=1_000)

"""The advice rules: the cases in advice_cases.md, and programs that are run before and after the fixer."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import torchlint
from torchlint.detectors.advice.fresh_moves import FACTORIES
from torchlint.rules.registry import all_rules, rules_with
from torchlint.testing import MARKER, assert_findings, read_cases

CASES = read_cases(Path(__file__).with_name("advice_cases.md"), preamble=True)
PRELUDE = """\
import io
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset
torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
net, x, y = nn.Linear(2, 3), torch.rand(4, 2), torch.tensor([0, 1, 2, 0])
file = io.BytesIO()
torch.save({"x": x}, file)
file.seek(0)
"""


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
def test_case(case):
    assert_findings(
        replace(case, fixed={"safe": MARKER.sub("", case.files["main.py"]), **case.fixed}), select=["advice"]
    )


def test_advice_is_off_by_default():
    assert {rule.is_default for rule in rules_with().matching("advice")} == {False}


@pytest.fixture
def fix(project):
    """With every rule, and a pin under which `torch.load` is advised on."""
    project("requirements.txt", "torch>=2.4\n")
    path = project("main.py", "")
    return lambda program: torchlint.fix_source(
        program, path, unsafe=True, select=["ALL"], ignore=["load-without-map-location"]
    )


def outcome(program):
    names = {}
    exec(program, names)
    return names["result"]


@pytest.mark.parametrize(
    "code",
    [
        "result = torch.load(file)",
        "result = torch.zeros(2, 3).to(device)",
        "result = torch.full((2,), 7).to(device)",
        "result = torch.eye(2, dtype=torch.half).to(device)",
        "result = torch.arange(1, 9, 2).to(device)",
        "result = torch.linspace(0, 1, 5).to(device)",
        "result = torch.log(1 + x)",
        "result = torch.log(y + 1.0)",
        "result = (1 + -x).log()",
        "result = (1 + x\n    .abs()).log()",
        "result = -(torch.exp(x) - 1) ** 2",
        "result = (x + 1).exp() - 1",
        "result = torch.log(torch.sum(torch.exp(x), 1, True))",
        "result = x.exp().sum(dim=(0, 1)).log()",
    ],
)
def test_fix_keeps_the_result(code, fix):
    fixed = fix(PRELUDE + code)
    assert fixed != PRELUDE + code
    torch.testing.assert_close(outcome(fixed), outcome(PRELUDE + code))  # dtype, shape and device too


BROKEN_BY_OTHER_FIXERS = {
    "weights_only in keywords": """
def read(**kw):
    return torch.load(file, **kw)
result = read(weights_only=False)
""",
    "weights_only in keywords on one path": """
kw = {"weights_only": True} if x.sum() > 0 else {}
result = torch.load(file, **kw)
""",
    "require_grad on what is no tensor": """
class Config:
    pass
cfg = Config()
cfg.require_grad = True
result = cfg.require_grad
""",
    "softmax as a method": """
result = F.cross_entropy(net(x).softmax(1), y)
""",
    "caller differentiates a prediction": """
def predict():
    net.eval()
    return net(x)
predict().sum().backward()
result = net.weight.grad
""",
    "caller differentiates an evaluation loss": """
def evaluate(batches):
    net.eval()
    total = 0
    for batch in batches:
        total = total + F.cross_entropy(net(batch), y)
    return total
result = torch.autograd.grad(evaluate([x, x]), net.weight)
""",
    "a helper differentiates a list of losses": """
def learn(losses):
    sum(losses).backward()
losses = []
for _ in range(3):
    losses.append(F.cross_entropy(net(x), y))
learn(losses)
result = net.weight.grad
""",
    "a closure sums auxiliary losses": """
auxiliary = []
def total():
    return F.cross_entropy(net(x), y) + sum(auxiliary)
for _ in range(3):
    auxiliary.append(net(x).square().mean())
total().backward()
result = net.weight.grad
""",
    "pin_memory in keywords": """
def batches(**kw):
    return [batch.to(device, non_blocking=True) for batch in DataLoader(x, **kw)]
result = batches(pin_memory=False)
""",
}


@pytest.mark.parametrize("title", BROKEN_BY_OTHER_FIXERS)
def test_program_that_other_fixers_break(title, fix):
    program = PRELUDE + BROKEN_BY_OTHER_FIXERS[title]
    torch.testing.assert_close(outcome(fix(program)), outcome(program))


def test_evaluation_in_a_file_that_lacks_the_name_torch(fix, tmp_path):
    program = "from torch import nn, ones\nnet = nn.Linear(2, 1).eval()\nresult = net(ones(2)).shape\n"
    found = torchlint.check_source(program, tmp_path / "main.py", select=["advice"])
    assert [finding.name for finding in found] == ["inference-with-grad"]
    assert outcome(fix(program)) == outcome(program) == (1,)


@pytest.mark.parametrize("name", FACTORIES)
def test_factory_takes_a_device_and_is_random_as_listed(name):
    arguments = {"full": ((3,), 1), "randint": (9, (3,)), "linspace": (0, 1, 3), "logspace": (0, 1, 3)}.get(name, (9,))
    assert getattr(torch, name)(*arguments, device="meta").is_meta
    before = torch.get_rng_state()
    getattr(torch, name)(*arguments)
    assert torch.equal(before, torch.get_rng_state()) == (FACTORIES[name] != "random")


def test_table_of_peers_names_the_rules_that_their_codes_silence():
    text = (Path(__file__).parents[1] / "docs/torchfix.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (T(?:OR|G)\d[^|]*) \| [^|]* \| ([^|]*) \|$", text, re.MULTILINE)
    listed = {code: answer for codes, answer in rows for code in codes.split(", ")}
    assert {alias for rule in all_rules() for alias in rule.aliases} <= listed.keys()
    for code, answer in listed.items():
        silenced = [rule.name for rule in all_rules() if code in rule.aliases]
        assert answer.startswith("None") == (not silenced), code
        assert all(f"`{name}`" in answer for name in silenced), code
        assert set(re.findall(r"`([a-z]+(?:-[a-z]+)+)`", answer)) <= {rule.name for rule in all_rules()}

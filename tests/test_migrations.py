"""Runs programs before and after their migration fixes. Many are those that TorchFix's fixes break."""

import warnings

import pytest
import torch

import torchlint

PRELUDE = """\
import torch
from torch.utils.checkpoint import checkpoint, checkpoint_sequential
A = torch.tensor([[2.0, 1.0], [1.0, 3.0]])
tall = torch.arange(6.0).reshape(3, 2)
yes, no, n = True, False, 3
"""


@pytest.fixture
def fix(project):
    project("requirements.txt", "torch==2.13.0\n")
    path = project("main.py", "")
    return lambda code, unsafe=False: torchlint.fix_source(PRELUDE + code, path, unsafe=unsafe, select=["TL8"])


def outcome(program):
    names = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(program, names)
    return names["result"]


def assert_same_outcome(code, fixed):
    before, after = outcome(PRELUDE + code), outcome(fixed)
    if isinstance(before, dict | str):
        assert after == before
    else:
        torch.testing.assert_close(after, before)  # dtype and shape too


@pytest.mark.parametrize(
    "code",
    [
        "result = torch.range(1, 3)",
        "result = torch.range(1, 3).mean()",
        "result = torch.range(0, 6, 2)",
        "result = torch.range(0, 5, 2)",
        "result = torch.range(3, -1, -1)",
        "result = torch.range(1, 3, dtype=torch.int64)",
        "result = tuple(torch.qr(tall))",
        "result = tuple(torch.qr(tall, some=no))",
        "result = tuple(torch.qr(tall, some=yes or no))",
        "result = torch.qr(tall, False).Q",
        "result = torch.cholesky(A, upper=yes)",
        "result = torch.cholesky(A, (yes))",
        "result = torch.cholesky(A, flag := True)",
        "result = torch.chain_matmul(tall, A, A)",
        "result = torch.chain_matmul((tall), (A + 1))",
        "result = torch.ger(A[0], vec2=tall[:, 0])",
        "from torch import ger\nresult = ger(A[0], A[1])",
        "result = torch.nn.init.constant(torch.empty(2), val=3)",
        "result = torch.nn.functional.upsample(A[None, None], None, 2, 'bilinear', True)",
        "import functorch\nresult = functorch.vmap(torch.sum, 1)(tall)",
        "x = A.requires_grad_()\ncheckpoint(torch.mm, *[x, x]).sum().backward()\nresult = x.grad",
        "result = checkpoint_sequential([torch.sin, torch.cos], 2, A)",
        "with torch.cpu.amp.autocast():\n    result = A @ A",
        "with torch.cpu.amp.autocast(no):\n    result = A @ A",
        "with torch.cpu.amp.autocast(True, torch.float16):\n    result = A @ A",
        "with torch.autocast('cpu', torch.float16), torch.cpu.amp.autocast():\n    result = A @ A",
        "from torch.cuda.amp import autocast\nresult = str(autocast(cache_enabled=no).fast_dtype)",
        "result = torch.cpu.amp.GradScaler(4.0, growth_interval=7).state_dict()",
        "class Twice(torch.autograd.Function):\n"
        "    forward = staticmethod(torch.cuda.amp.custom_fwd(lambda ctx, x: x * 2, cast_inputs=torch.float32))\n"
        "result = Twice.apply(A)",
    ],
)
def test_safe_fix_keeps_the_result(code, fix, tmp_path):
    fixed = fix(code)
    assert fixed != PRELUDE + code
    assert torchlint.check_source(fixed, tmp_path / "main.py", select=["TL8"]) == []
    assert_same_outcome(code, fixed)


def test_range_follows_the_default_dtype(fix):
    code = "result = torch.range(1, 3)"
    torch.set_default_dtype(torch.float64)
    try:
        assert_same_outcome(code, fix(code))
    finally:
        torch.set_default_dtype(torch.float32)


def test_range_to_a_variable_is_unsafe(fix):
    code = "result = torch.range(0, n if yes else 1)"
    assert fix(code) == PRELUDE + code != fix(code, unsafe=True)
    assert_same_outcome(code, fix(code, unsafe=True))


@pytest.mark.parametrize(
    "code",
    [
        "def run(**kw):\n    return checkpoint(torch.sin, A, **kw)\nresult = run(use_reentrant=False)",
        "kw = {'use_reentrant': False} if A.sum() else {}\nresult = checkpoint(torch.sin, A, **kw)",
        "ms = [A]\nresult = torch.chain_matmul(*ms)",
        "result = torch.chain_matmul(A)",
        "result = torch.qr(tall, **{'some': False}).Q",
        "result = torch.range(0, 1, 0.25)",
        "result = torch.range(0, 2.5)",
        "result = torch.range(0, 6, n)",
        "with torch.cpu.amp.autocast(*[False]):\n    result = A @ A",
        "result = A.qr(some=False).Q",
    ],
)
def test_fix_holds_back(code, fix):
    assert fix(code, unsafe=True) == PRELUDE + code
    assert isinstance(outcome(PRELUDE + code), torch.Tensor)

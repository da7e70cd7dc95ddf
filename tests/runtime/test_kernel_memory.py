from pathlib import Path

import pytest
from running import each_gpu

pytestmark = pytest.mark.runs

PROGRAM = Path(__file__).with_name("kernel_memory.py")


@each_gpu
def test_kernels_hold_what_cudas_do(gpu, run_on):
    card = ["--gpu", "h100"] if gpu == "simulated-cuda" else []
    done = run_on("--device", gpu, *card, PROGRAM)
    assert done.stdout == "done\n", done.stdout + done.stderr


def test_an_older_card_takes_other_kernels(run_forked):
    done = run_forked("--device", "simulated-cuda", "--gpu", "t4", PROGRAM)
    assert done.stdout == "done\n", done.stdout + done.stderr

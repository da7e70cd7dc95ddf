"""What `diagnose` makes of the numbers and names in a message, where no rule has a finding."""

import pytest
from pasting import written

MODEL = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(100, 8)
        self.conv = nn.Conv2d(3, 8, 3)
        self.head = nn.Sequential(
            nn.Linear(512, 64),
            nn.Linear(64, 10),
        )

    def forward(self, x, ids):
        x = self.conv(x)
        extra = self.words(ids)
        return self.head(x.flatten(1)), extra

net = Net()
net.load_state_dict(torch.load(path, map_location="cpu"))
net(*read())
"""
ROWS = MODEL.splitlines()
WATCHDOG = (
    "[rank1]:[E ProcessGroupNCCL.cpp:563] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={}, "
    "OpType=ALLREDUCE, NumelIn={}, NumelOut=1, Timeout(ms)=600000) ran for 600021 milliseconds before timing out.\n"
)
LAUNCHER = written(
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
    ("/env/site-packages/torch/distributed/launcher/api.py", 264, "launch_agent", "raise ChildFailedError("),
)
MEMORY = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {} GiB. GPU 0 has a total capacity of 24.00 GiB of "
    "which 0.50 GiB is free. Of the allocated memory {} GiB is allocated by PyTorch, and {} GiB is reserved by PyTorch "
    "but unallocated."
)


def in_forward(error, row):
    return written(error, ("/x/a.py", 21, "<module>", ROWS[20]), ("/x/a.py", row, "forward", ROWS[row - 1].strip()))


@pytest.mark.parametrize(
    ("message", "failed", "name", "cause", "fix"),
    [
        ("mat1 and mat2 shapes cannot be multiplied (4x800 and 512x64)", 17, "matrix-sizes", 10, "800"),
        (
            "Given groups=1, weight of size [8, 3, 3, 3], expected input[4, 1, 9, 9] to have 3 channels, but got 1 "
            "channels instead",
            15,
            "channel-count",
            8,
            "1",
        ),
        ("index out of range in self", 16, "embedding-out-of-range", 7, None),
    ],
)
def test_layer_is_found_by_the_numbers(project, causes, message, failed, name, cause, fix):
    project("a.py", MODEL)
    assert causes(in_forward(f"RuntimeError: {message}", failed)) == [("suspected", name, "a.py", cause)]
    offered = causes.found[0]["fix"]
    assert (offered and offered["edits"][0]["content"]) == fix


def test_checkpoint_of_another_size_leads_to_the_models_layer(project, causes):
    project("a.py", MODEL)
    error = (
        "RuntimeError: Error(s) in loading state_dict for Net:\n\tsize mismatch for head.1.weight: copying a param "
        "with shape torch.Size([5, 64]) from checkpoint, the shape in current model is torch.Size([10, 64])."
    )
    assert causes(written(error, ("/x/a.py", 20, "<module>", ROWS[19]))) == [("suspected", "size-mismatch", "a.py", 19)]
    assert causes.found[0]["trace"][0]["location"]["row"] == 11


def test_kernels_assertion_says_what_a_device_side_assert_was(project, causes):
    project("a.py", MODEL)
    kernel = "Indexing.cu:1146: block: [0,0,0], thread: [32,0,0] Assertion `srcIndex < srcSelectDimSize` failed.\n"
    text = in_forward("RuntimeError: CUDA error: device-side assert triggered", 16)
    assert causes(text) == [("suspected", "device-side-assert", "a.py", 16)]
    assert causes(kernel + text) == [("suspected", "embedding-out-of-range", "a.py", 7)]


def test_another_ranks_own_error_comes_before_a_lost_connection(project, causes):
    project("a.py", MODEL)
    lost = in_forward("RuntimeError: [pair.cc:534] Connection closed by peer [127.0.0.1]:1234", 17)
    assert causes(lost)[0][1] == "collective-timeout"
    assert causes(in_forward("KeyError: 'x'", 15) + lost) == [("not recognized", "unknown-error", "a.py", 15)]


def test_watchdog_needs_no_traceback(project, causes):
    project("a.py", "import torch.distributed as dist\nif dist.get_rank() == 0:\n    dist.barrier()\n")
    assert causes(WATCHDOG.format(9, 1) + LAUNCHER) == [("suspected", "collective-on-one-rank", "a.py", 3)]


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("RuntimeError: mat1 and mat2 must have the same dtype, but got Float and Half", "16 bits"),
        ("RuntimeError: mat1 and mat2 must have the same dtype, but got Double and Float", "NumPy"),
        ("RuntimeError: Input type (unsigned char) and bias type (float) should be the same", "uint8"),
        ("IndexError: Target -1 is out of bounds.", "ignore_index=-1"),
        ("IndexError: Target 10 is out of bounds.", "one output for each class"),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "GPU is full"),
        (MEMORY.format(64, 2, 0.1), "this one tensor"),
        (MEMORY.format(1, 4, 0.1), "other processes"),
        (MEMORY.format(1, 14, 9), "in pieces"),
        (MEMORY.format(1, 23, 0.1), "smaller batch"),
        (WATCHDOG.format(1, 1), "first collective"),
        (WATCHDOG.format(90, 1), "barrier"),
        (WATCHDOG.format(90, 4096), "only some ranks"),
    ],
)
def test_message_picks_the_advice(project, causes, error, advice):
    project("a.py", "work()\n")
    causes(error)
    assert advice in causes.found[0]["help"]

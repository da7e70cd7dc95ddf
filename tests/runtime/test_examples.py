from pathlib import Path

import pytest
from running import each_gpu, verdicts, verify

pytestmark = pytest.mark.runs

EXAMPLES = Path(__file__).parents[2] / "examples"
# Each example's options, whether it fails on the GPU or on the CPU, and its error.
FAILURES = {
    "move_after_device_map.py": (["--gpu-memory", "3MB"], True, "You can't move a model"),
    "optimizer_state_left_behind.py": ([], True, "same device"),
    "checkpoint_from_a_gpu.py": ([], False, "Attempting to deserialize object on a CUDA device"),
    "none_device.py": ([], False, "TypeError: device() received an invalid combination"),
    "local_rank.py": (["--launcher", "torchrun"], True, "Expected all tensors to be on the same device"),
}


def test_every_example_is_listed():
    assert sorted(FAILURES) == sorted(path.name for path in EXAMPLES.glob("*.py"))


@each_gpu
@pytest.mark.parametrize("name", FAILURES)
def test_run_shows_the_error_and_verify_its_repair(name, gpu, run_on):
    options, needs_the_gpu, error = FAILURES[name]
    device = gpu if needs_the_gpu else "cpu"
    done = run_on("--device", device, *options, EXAMPLES / name)
    assert (done.returncode, error in done.stderr) == (1, True), done.stderr

    before = (EXAMPLES / name).read_bytes()
    status, result = verify("--device", device, *options, EXAMPLES / name, runner=run_on)
    assert (status, verdicts(result)[0]) == (0, {device: "repairs"})
    assert (EXAMPLES / name).read_bytes() == before


def test_readme_shows_what_the_uneven_shards_give(run_forked):
    done = run_forked("--ranks", "2", "--device", "simulated-cuda", EXAMPLES / "ranks" / "uneven_shards.py")
    headline = next(each for each in done.stderr.splitlines() if each.startswith("error["))
    assert headline in (EXAMPLES.parent / "README.md").read_text()

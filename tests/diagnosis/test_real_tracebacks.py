"""The tracebacks that `torchlint run` gets from examples/, in every pasted form."""

import shutil
from pathlib import Path

import pytest
from pasting import FORMS

pytestmark = pytest.mark.runs

EXAMPLES = Path(__file__).parents[2] / "examples"
GPU = ("--device", "simulated-cuda")
# The options that make it fail, and the certainty, the rule and the start of the line for each cause.
CAUSES = {
    "move_after_device_map.py": ((*GPU, "--gpu-memory", "3MB"), [("shown", "move-after-device-map", "model.half()")]),
    "optimizer_state_left_behind.py": (GPU, [("shown", "optimizer-state-left-behind", "model.to(device)")]),
    "checkpoint_from_a_gpu.py": (("--device", "cpu"), [("shown", "load-without-map-location", "model.load_state")]),
    "none_device.py": (GPU, [("shown", "none-as-device", "device = torch.device")]),
    "local_rank.py": (GPU, [("shown", "device-mismatch", "print("), ("suspected", "local-rank-unset", "parser.add_")]),
}


@pytest.mark.parametrize("name", CAUSES)
def test_cause_is_found_in_every_form(name, project, tmp_path, run_forked, causes):
    options, wanted = CAUSES[name]
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    lines = [line.strip() for line in (EXAMPLES / name).read_text().splitlines()]
    rows = {start: next(i for i, line in enumerate(lines, 1) if line.startswith(start)) for _, _, start in wanted}
    expected = [(certainty, rule, name, rows[start]) for certainty, rule, start in wanted]
    text = run_forked(*options, tmp_path / "examples" / name, cwd=tmp_path).stderr
    assert {form: causes(paste(text)) for form, paste in FORMS.items()} == dict.fromkeys(FORMS, expected)

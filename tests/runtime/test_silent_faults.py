"""What a run reports of the programs in silent_faults/, each of which must end with no error.

A case may name options of `run` in a line such as "With `--steps 2`".
"""

import json
import re
import shlex
from pathlib import Path
from unittest import mock

import pytest

from torchlint.engine.runs import Run
from torchlint.runtime.guest.faults.shield import DEBUG_VARIABLE
from torchlint.testing import read_cases

pytestmark = pytest.mark.runs

OPTIONS = re.compile(r"^With `([^`]+)`", re.MULTILINE)
CASES = [
    pytest.param(case, id=f"{file.stem}: {case.title}")
    for file in sorted(Path(__file__).with_name("silent_faults").glob("*.md"))
    for case in read_cases(file, preamble=True)
]


@pytest.mark.parametrize("case", CASES)
def test_run_reports_the_marked_lines(case, run_forked, tmp_path, monkeypatch):
    monkeypatch.setenv(DEBUG_VARIABLE, "1")
    case.write(tmp_path)
    options = shlex.split(found[1]) if (found := OPTIONS.search(case.text)) else []
    options = options if "--device" in options else ["--device", "simulated-cuda", *options]
    program = [] if "-m" in options else [tmp_path / "main.py"]
    with mock.patch.object(Run, "check", return_value=[]):  # or a finding of `check` would stand in for the run's
        done = run_forked("--output-format", "json", "-o", tmp_path / "found.json", *options, *program, cwd=tmp_path)
    assert "a check failed" not in done.stdout, done.stdout
    assert done.returncode == ("It fails" in case.text), done.stderr
    found = [each for each in json.loads((tmp_path / "found.json").read_text()) if not is_the_crash(each)]
    places = sorted((Path(e["filename"]).name, e["location"]["row"], e["severity"], e["name"]) for e in found)
    assert places == case.expected(), [each["message"] for each in found]


def is_the_crash(finding):
    return re.match(r"\w+Error", finding["message"])

"""However the work on a file is shared out or spared, its findings are the same."""

import json
import subprocess
import sys

import pytest
from samples import LOAD, places

from torchlint.engine import scheduling, verdicts

LAYER = "TL651"
PADDING = "# long enough for a scout\n" * 200
NET = "import torch, sizes\ntorch.nn.Linear(4, 2)(torch.ones(3, sizes.WIDTH))\n"


@pytest.fixture
def found(cli):
    return lambda *words: [code for _, _, code in places(cli("check", "--output-format", "json", *words))]


def test_scout_changes_no_finding_and_the_cache_knows_what_it_read(project, found, monkeypatch):
    scouted, check = [], scheduling.check_with_a_scout
    monkeypatch.setattr(scheduling, "check_with_a_scout", lambda *given: scouted.append(1) or check(*given))
    project("net.py", NET + LOAD + PADDING)
    project("sizes.py", "WIDTH = 4\n")
    assert found("net.py", "-j2") == ["TL301"]
    project("sizes.py", "WIDTH = 5\n")
    assert found("net.py", "-j2") == found("net.py", "-j1", "--no-cache") == [LAYER, "TL301"]
    assert len(scouted) == 2


def test_scout_sees_that_a_suppression_is_of_use(project, found):
    project("net.py", NET.rstrip() + f"  # noqa: {LAYER}\n" + PADDING)
    project("sizes.py", "WIDTH = 5\n")
    assert found("net.py", "-j2") == found("net.py", "-j2", "--select", "TL0") == []


def test_no_run_for_shapes_without_a_rule_that_reads_it(project, found, monkeypatch):
    project("net.py", NET + LOAD)
    project("sizes.py", "WIDTH = 5\n")
    monkeypatch.setattr(verdicts, "shape_events", None)
    assert found("net.py", "--select", "TL3") == ["TL301"]


@pytest.mark.parametrize(("text", "expected"), [(LOAD + PADDING, "TL301"), ("def f(:\n", "TL001")])
def test_file_that_is_parsed_ahead(project, text, expected):
    project("a.py", text)
    words = [sys.executable, "-X", "importtime", "-m", "torchlint", "check", "--output-format", "json", "-j2"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert [each["code"] for each in json.loads(done.stdout)] == [expected]
    if expected == "TL301":  # the workers find its tree in the cache
        assert [line.split("|")[-1].strip() for line in done.stderr.splitlines()].count("libcst") == 1

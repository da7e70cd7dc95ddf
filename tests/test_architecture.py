"""Follows the steps in docs/architecture.md, on a copy of the package."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import torchlint

PACKAGE = Path(torchlint.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
BLOCKS = re.findall(r"^```(\w+) ?(.*?)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(PACKAGE, folder / "torchlint")
    for _, name, code in BLOCKS:
        if name:
            (folder / name).write_text(code)
    registration = folder / "torchlint/detectors/registration.py"
    if "integer_quantiles" not in (text := registration.read_text()):  # a reader may have taken the steps already
        registration.write_text(text.replace(", structure", ", structure, integer_quantiles"))
    return folder


def check(checkout, file):
    command = [sys.executable, "-m", "torchlint", "check", "--no-cache", "--output-format", "json", file]
    found = json.loads(subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout)
    return [(each["location"]["row"], each["code"]) for each in found]


def test_the_program_prints_what_is_shown(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(BLOCKS[0][2])
    assert cli("check", "train.py").stdout.startswith(BLOCKS[1][2])


def test_the_added_rule_reports(checkout):
    program = "import torch\nx = torch.arange(4)\nx.quantile(0.5)\nx.float().quantile(0.5)\n"
    (checkout / "quantiles.py").write_text(program)
    assert check(checkout, "quantiles.py") == [(3, "TL699")]


def test_the_files_that_it_names_exist():
    named = set(re.findall(r"`((?:[a-z_]+/)+[a-z_]*(?:\.py|\.toml)?)`", PAGE))
    roots = PACKAGE, PACKAGE.parent, *(each for each in PACKAGE.rglob("*") if each.is_dir())
    assert len(named) > 40 and {name for name in named if not any((root / name).exists() for root in roots)} == set()

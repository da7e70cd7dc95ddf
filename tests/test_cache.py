import os
from pathlib import Path

import pytest
from samples import places

from torchlint.engine import files

QUANTIZED = "from transformers import AutoModel\nAutoModel.from_pretrained('m', load_in_8bit=True).to('cuda')"
QUANTIZED += "  # noqa: TL801\n"


@pytest.fixture
def codes(project, cli):
    project("src/a.py", "import torch, config\ntorch.device(config.DEVICE)\n" + QUANTIZED)
    project("config.py", "DEVICE = None\n")
    run = lambda: [code for _, _, code in places(cli("check", "src/a.py", "--output-format", "json"))]  # noqa: E731
    assert run() == ["TL101", "TL202"]
    return run


def test_unchanged_file_is_not_analyzed_again(codes, monkeypatch):
    monkeypatch.setattr(files, "judge", None)
    assert codes() == ["TL101", "TL202"]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("src/a.py", "", []),
        ("config.py", "DEVICE = 'cpu'\n", ["TL202"]),
        ("src/config.py", "DEVICE = 'cpu'\n", ["TL202"]),
        ("requirements-gpu.txt", "transformers>=5\nbitsandbytes>=0.48\n", ["TL101"]),
        ("torchlint.toml", "ignore = ['TL1']\n", ["TL202"]),
    ],
)
def test_any_change_that_matters_is_seen(codes, project, name, content, expected):
    project(name, content)
    assert codes() == expected


def test_corrupt_entry_changes_nothing(codes):
    (entry,) = Path(os.environ["TORCHLINT_CACHE_DIR"]).iterdir()
    entry.write_bytes(entry.read_bytes().replace(b"TL101", b"TL999"))
    assert codes() == ["TL101", "TL202"]


def test_unusable_folder_changes_nothing(codes, project, monkeypatch):
    monkeypatch.setenv("TORCHLINT_CACHE_DIR", str(project("a-file", "")))
    assert codes() == ["TL101", "TL202"]

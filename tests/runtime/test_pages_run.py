"""Each rule page's wrong program must end as the page says, and its other programs must run with no finding."""

import json
import re
import shlex
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers
from running import each_gpu

from torchlint.rules.registry import find_rule
from torchlint.testing import MARKER, read_cases

pytestmark = pytest.mark.runs

PAGES = sorted((Path(__file__).parents[2] / "rules").glob("*.md"))
ENDING = re.compile(r"(?:With `(?P<options>[^`]+)` it|[Ii]t) (?:ends in `(?P<error>[^`]+)`|(?P<stop>hangs)|runs)")
LINE_START = r"^(\[rank\d\]: )?"  # a process group labels the lines of a traceback
EXCUSES = ("This page has no program to run", "These programs are not run by the tests, since")
PROGRAMS = [
    pytest.param(cases[0], case, id=f"{page.stem}-{case.title.split()[0]}")
    for page in PAGES
    if not any(excuse in page.read_text() for excuse in EXCUSES)
    for cases in [read_cases(page)]
    for case in cases
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has a tiny model and tokenizer under the name that the pages load, and a checkpoint that claims a GPU."""
    path = tmp_path_factory.mktemp("pages")
    config = transformers.GPT2Config(n_layer=8, n_head=2, n_embd=64, vocab_size=64, n_positions=16)
    transformers.GPT2LMHeadModel(config).save_pretrained(path / "distilbert/distilgpt2")
    transformers.GPT2Tokenizer(vocab={"<|endoftext|>": 0}, merges=[]).save_pretrained(path / "distilbert/distilgpt2")
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(4)).backward()
    optimizer.step()
    saved = {"model": torch.nn.Linear(4, 2).state_dict(), "optimizer": optimizer.state_dict()}
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        torch.save(saved, path / "trained-on-a-gpu.pt")
    return path


@each_gpu
@pytest.mark.parametrize(("wrong", "case"), PROGRAMS)
def test_program_ends_as_its_page_says(wrong, case, gpu, folder, run_on, tmp_path):
    ending = ENDING.search(wrong.text)
    script = tmp_path / "main.py"
    script.write_text(MARKER.sub("", case.files["main.py"]))
    options = [*shlex.split(ending["options"] or ""), "--output-format", "json", "-o", tmp_path / "found.json"]
    done = run_on("--device", gpu, *options, script, cwd=folder)
    if case is wrong and ending["error"]:
        assert done.returncode == 1
        assert re.search(LINE_START + re.escape(ending["error"]), done.stderr, re.MULTILINE), done.stderr
    else:
        assert done.returncode == int(case is wrong and ending["stop"] is not None), done.stderr
    found = json.loads((tmp_path / "found.json").read_text())
    if case is not wrong:
        assert [(each["name"], each["message"]) for each in found] == []
    elif ending["stop"] or find_rule(wrong.expected()[0][-1]).needs_a_run:
        assert [(e["location"]["row"], e["name"]) for e in found] == [(e[1], e[3]) for e in case.expected()]

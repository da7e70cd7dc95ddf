import json

import pytest
from samples import LOAD, NONE_DEVICE, notebook, places

OLD = 'import torch\n\ndef restore(path):\n    return torch.load(path, mmap="x")\n'


@pytest.fixture
def baseline(project, cli, tmp_path):
    project("src/a.py", OLD)
    project("b.ipynb", notebook(NONE_DEVICE))
    result = cli("check", "--write-baseline", "baseline.json")
    assert (result.exit_code, result.output) == (0, "Checked 2 files: baseline.json lists 2 findings.\n")
    return tmp_path / "baseline.json"


@pytest.fixture
def new(cli, baseline):
    return lambda *paths: places(cli("check", "--baseline", str(baseline), "--output-format", "json", *paths))


def test_file_has_a_version_and_a_line_for_each_finding(baseline):
    assert json.loads(baseline.read_text())["version"] == 1
    assert json.loads(baseline.read_text().splitlines()[4]) == {
        "path": "src/a.py",
        "rule": "load-without-map-location",
        "scope": "restore",
        "code": 'return torch.load(path, mmap="x")',
        "count": 1,
    }


@pytest.mark.parametrize(
    "text",
    [
        "# a licence\n\n" + OLD,
        OLD.replace("restore", "resume"),
        OLD.replace(")\n", ")  # why\n"),
        OLD.replace('(path, mmap="x")', "(\n        path,\n        mmap='x',\n    )"),
        "\ufeff" + OLD.replace("\n", "\r\n"),
    ],
    ids=["moved", "renamed", "commented", "reformatted", "saved on Windows"],
)
def test_old_findings_stay_hidden(project, new, text):
    project("src/a.py", text)
    project("b.ipynb", notebook("md:# New", "x = 1", NONE_DEVICE))
    assert new() == []


def test_copy_of_an_old_finding_is_new(project, new):
    project("src/a.py", OLD.replace("restore", "first") + OLD)
    project("src/c.py", OLD)
    assert new() == [("a.py", 4, "TL301"), ("c.py", 4, "TL301")]


def test_baseline_works_from_any_folder_and_as_windows_saves_it(baseline, new, monkeypatch):
    baseline.write_bytes(baseline.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.chdir("src")
    assert new() == []


def test_summary_counts_hidden_and_gone(project, cli, baseline):
    project("src/a.py", "")
    result = cli("check", "--baseline", "baseline.json")
    assert (result.exit_code, "hides 1 finding. It lists 1 more that has gone" in result.output) == (0, True)
    for narrower in (["b.ipynb"], ["--select", "TL101"]):
        assert "gone" not in cli("check", "--baseline", "baseline.json", *narrower).output


def test_writing_for_some_files_keeps_the_others(project, cli, baseline, new):
    project("c.py", LOAD)
    (baseline.parent / "b.ipynb").unlink()
    cli("check", "--write-baseline", "baseline.json", "c.py")
    assert [each["path"] for each in json.loads(baseline.read_text())["findings"]] == ["c.py", "src/a.py"]


@pytest.mark.parametrize("flag", ["--baseline", "--write-baseline"])
@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (LOAD, "not a usable baseline"),
        ('{"version": 2}', "it has version 2"),
        ('{"name": "package"}', "needs a `version`"),
        ('{"version": 1, "findings": [{"path": "a.py"}]}', "finding 1 needs"),
    ],
)
def test_file_that_is_no_baseline_is_refused_and_kept(project, cli, flag, content, complaint):
    file = project("a.txt", content)
    result = cli("check", flag, "a.txt")
    assert (result.exit_code, complaint in result.stderr, file.read_text()) == (2, True, content)


def test_missing_baseline(project, cli):
    assert "--write-baseline makes one" in cli("check", "--baseline", "a.json").stderr


def test_entry_at_a_call_stands_for_the_finding_that_the_call_confirms(project, cli, tmp_path):
    project("helpers.py", "import torch\n\ndef masked(x):\n    return x.softmax(-1) * torch.ones(3, 3)\n")
    project("main.py", "import torch\nfrom helpers import masked\n\nmasked(torch.ones(3, 3).cuda())\n")
    assert [each[0] for each in places(cli("check", "--output-format", "json"))] == ["helpers.py"]
    entry = {"path": "main.py", "rule": "device-mismatch", "scope": "", "code": "masked(torch.ones(3, 3).cuda())"}
    (tmp_path / "baseline.json").write_text(json.dumps({"version": 1, "findings": [{**entry, "count": 1}]}))
    assert places(cli("check", "--baseline", "baseline.json", "--output-format", "json")) == []

import json
import os
import pickle
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from samples import LOAD, places

import torchlint
from torchlint.engine import cache_store, files
from torchlint.engine.cache_store import CacheStore
from torchlint.source import scans, workspace
from torchlint.source.disk import Disk, digest, joined_looks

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


def entries(pattern="*"):
    return sorted(Path(os.environ["TORCHLINT_CACHE_DIR"]).glob(pattern))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"TL101", b"TL999").replace(b"DEVICE", b"DEVISE"),
        lambda data: data[: len(data) // 2],
        lambda data: data + data,
        lambda data: b"",
    ],
    ids=["altered", "torn", "written twice", "empty"],
)
def test_damaged_entry_changes_nothing(codes, damage):
    assert {entry.suffix for entry in entries()} == {".json", ".tree"}
    for entry in entries():
        entry.write_bytes(damage(entry.read_bytes()))
    assert codes() == ["TL101", "TL202"]


def test_entries_that_cannot_be_written_change_nothing(codes, project):
    for entry in entries():
        entry.unlink()
        entry.mkdir()  # unlike a mode, it stops root too
    project("config.py", "DEVICE = 'cpu'\n")
    assert codes() == ["TL202"]


def test_edit_that_keeps_size_and_time_is_seen(codes, tmp_path):
    before = (tmp_path / "config.py").stat()
    (tmp_path / "config.py").write_text("DEVICE = f(12)")
    os.utime(tmp_path / "config.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert codes() == ["TL202"]


def test_imported_file_is_not_parsed_again(codes, project, monkeypatch):
    parse = workspace.parse
    monkeypatch.setattr(workspace, "parse", lambda document: parse(document) if document.path.stem == "a" else 1 / 0)
    project("src/a.py", "import torch, config\ntorch.device(config.DEVICE)\n")
    assert codes() == ["TL101"]


def test_planted_tree_runs_no_code(codes, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    config = tmp_path / "config.py"
    CacheStore(entries("*.tree")[0].parent, ".tree").put(config, digest(config.read_bytes()), pickle.dumps(Payload()))
    entries("*.json")[0].unlink()
    assert codes() == ["TL101", "TL202"]
    assert not (tmp_path / "ran").exists()


def test_wrong_selector_is_refused_with_a_full_cache(codes, project, cli):
    assert cli("check", "src/a.py", "--ignore", "TL9999").exit_code == 2
    project("torchlint.toml", "per-file-ignores = { 'other.py' = ['TL9999'] }\n")
    assert "torchlint.toml: unknown rule `TL9999`" in cli("check", "src/a.py").stderr


def imported_by_check(**options):
    words = [sys.executable, "-X", "importtime", "-m", "torchlint", "check", "src/a.py"]
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert "TL101" in done.stdout
    return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_answer_from_the_cache_imports_neither_parser_nor_analysis(codes, project):
    project("torchlint.toml", "ignore = ['TL202']\n")
    heavy = {
        "libcst",
        "multiprocessing",
        "torchlint.source.tree",
        "torchlint.flow.machine",
        "torchlint.library.dispatch.assembly",
    }
    assert heavy <= imported_by_check()
    assert not heavy & imported_by_check()


def test_change_to_one_of_torchlints_tables_empties_the_cache(codes, tmp_path_factory):
    copy = tmp_path_factory.mktemp("installed") / "torchlint"
    shutil.copytree(Path(torchlint.__file__).parent, copy)
    environment = os.environ | {"PYTHONPATH": str(copy.parent)}
    assert "libcst" not in imported_by_check(env=environment)
    with (copy / "library/specs/keywords.txt").open("a") as table:
        table.write("\n")
    assert "libcst" in imported_by_check(env=environment)


def test_runs_that_share_a_cache_at_once_get_their_own_results(project, cli):
    project("config.py", "DEVICE = None\n")
    for i in range(12):
        project(f"a{i}.py", LOAD + "import config\ntorch.device(config.DEVICE)\n")
    flags = [("check", "--output-format", "json", "--select", rule) for rule in ("TL1", "TL3", "TL1")]
    runs = [subprocess.Popen([sys.executable, "-m", "torchlint", *each], stdout=subprocess.PIPE) for each in flags]
    outputs = [run.communicate()[0].decode() for run in runs]
    for each, output in zip(flags, outputs, strict=True):
        assert len(json.loads(output)) == 12
        assert output == cli(*each, "--no-cache").stdout == cli(*each).stdout


def test_unusable_folder_changes_nothing(codes, project, monkeypatch):
    monkeypatch.setenv("TORCHLINT_CACHE_DIR", str(project("a-file", "")))
    assert codes() == ["TL101", "TL202"]


def test_change_to_a_caller_is_seen_in_the_function_that_it_calls(project, cli):
    def found(*paths):
        return places(cli("check", "--output-format", "json", *paths))

    project("helpers.py", "import torch\n\ndef masked(x):\n    return x.softmax(-1) * torch.ones(3, 3)\n")
    call = "import torch\nfrom helpers import masked\n\nmasked(torch.ones(3, 3){})\n"
    project("caller.py", call.format(""))
    assert found("helpers.py") == []
    project("caller.py", call.format(".cuda()"))
    assert found("helpers.py") == found() == [("helpers.py", 4, "TL102")]


def test_file_that_was_only_scanned_may_change_until_a_scan_finds_something_else(project, cli, monkeypatch):
    def found():
        return places(cli("check", "--output-format", "json", "helpers.py"))

    project("helpers.py", "import torch\n\ndef masked(x):\n    return x.softmax(-1) * torch.ones(3, 3)\n")
    project("other.py", "import torch\n")
    assert found() == []
    project("other.py", "import torch\nx = torch.ones(3, 3).cuda()\n")
    with monkeypatch.context() as patched:
        patched.setattr(files, "judge", None)
        assert found() == []
    project("other.py", "import torch, helpers\nhelpers.masked(torch.ones(3, 3).cuda())\n")
    assert found() == [("helpers.py", 4, "TL102")]


def test_edit_counts_only_for_the_scans_that_were_made_of_that_file(project):
    near, far = project("near.py", "pass\n").absolute(), project("far.py", "import os\nencode()\n").absolute()
    disk = Disk()
    disk.scan(scans.for_words("encode"), near)
    disk.scan(scans.for_words("decode"), far)
    disk.remembered("imports", lambda: [disk.scan(scans.IMPORTS, each) for each in (near, far)])

    def agrees_after(text):
        far.write_text(text)
        return Disk().agrees_with(disk.looked_at)

    assert agrees_after("import os\nencode(1)\n")
    assert not agrees_after("import os\ndecode(1)\n")
    assert not agrees_after("import sys\nencode(1)\n")


def test_two_analyses_of_one_check_may_scan_a_file_for_different_words(project):
    def looks(word):
        disk = Disk()
        disk.scan(scans.for_words(word), file)
        return disk.looked_at

    file = project("a.py", "pass\n").absolute()
    first = looks("encode")
    both = joined_looks(first, looks("decode"))
    for text, agrees in [("other()", True), ("encode()", False), ("decode()", False)]:
        file.write_text(text)
        assert Disk().agrees_with(both) is agrees
    assert joined_looks(first, looks("encode")) is None


def test_file_that_was_too_long_to_parse_may_change_until_it_is_short_enough(project):
    file, disk = project("a.py", "#" * 20).absolute(), Disk()
    assert disk.is_longer(file, 10)
    file.write_text("#" * 11)
    assert Disk().agrees_with(disk.looked_at)
    file.write_text("#" * 10)
    assert not Disk().agrees_with(disk.looked_at)


def test_each_file_depends_on_a_survey_that_they_share(project, cli):
    helper = "import torch\n\ndef masked(x):\n    return x.softmax(-1) * torch.ones(3, 3)\n"
    project("first.py", helper)
    project("second.py", helper)
    project("other.py", "")
    assert places(cli("check", "--output-format", "json", "--jobs", "1")) == []
    project("other.py", "import torch, second\nsecond.masked(torch.ones(3, 3).cuda())\n")
    assert places(cli("check", "--output-format", "json", "first.py", "second.py")) == [("second.py", 4, "TL102")]


def test_key_has_the_release_of_each_library_that_matters():
    wanted = {f"{name}-{metadata.version(name)}.dist-info" for name in cache_store._LIBRARIES_THAT_MATTER}
    assert set(cache_store._releases()) == wanted

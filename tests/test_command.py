import json
import subprocess
import sys

import pytest
from samples import BOTH, LOAD, LOAD_FIXED, NONE_DEVICE, places

import torchlint
from torchlint.engine import files

JSON = ("--output-format", "json")


def test_clean_run_says_how_many_files(project, cli):
    project("a.py", "x = 1\n")
    project("pkg/b.py", "")
    project("notes.txt", LOAD)
    result = cli("check")
    assert (result.exit_code, result.output) == (0, "Checked 2 files: no findings.\n")


@pytest.mark.parametrize(
    ("code", "flags", "status"),
    [
        (LOAD, [], 1),
        (LOAD, ["--fail-on", "error"], 0),
        (NONE_DEVICE, ["--fail-on", "error"], 1),
        (NONE_DEVICE, ["--exit-zero"], 0),
        ("def (", ["--select", "TL301"], 1),
        ("def (", ["--diff"], 1),
        (LOAD, ["--no-such-flag"], 2),
    ],
)
def test_exit_status(project, cli, code, flags, status):
    project("a.py", code)
    assert cli("check", *flags).exit_code == status


def test_missing_path(project, cli):
    result = cli("check", "--exit-zero", "nowhere.py")
    assert (result.exit_code, result.stderr) == (2, "Error: nowhere.py: no such file or directory\n")


@pytest.mark.parametrize(
    ("flags", "codes"),
    [
        ("--select TL301", ["TL301"]),
        ("--select none-as-device", ["TL101"]),
        ("--select TL1,TL3", ["TL301", "TL101"]),
        ("--select TL1 --extend-select TL301", ["TL301", "TL101"]),
        ("--ignore load-without-map-location", ["TL101"]),
        ("--select TL301 --ignore ALL", ["TL301"]),
        ("--config ignore=['TL1']", ["TL301"]),
    ],
)
def test_selection(project, cli, flags, codes):
    project("a.py", BOTH)
    assert [code for _, _, code in places(cli("check", *JSON, *flags.split()))] == codes


def test_unknown_rule_suggests_the_nearest(project, cli):
    result = cli("check", "--select", "none-as-devise")
    assert result.exit_code == 2
    assert "did you mean `none-as-device`?" in result.stderr


def test_gitignore_and_exclusions(project, cli):
    for name in ("a.py", "out/b.py", "src/gen_c.py", "src/gen_keep.py", "env/lib/d.py", "old/e.py", "build/f.py"):
        project(name, LOAD)
    project(".gitignore", "out/\r\ngen_*.py\r\nbroken\\\n")
    project("src/.gitignore", "!gen_keep.py\n")
    project("env/pyvenv.cfg", "")

    def checked(*arguments):
        return [name for name, _, _ in places(cli("check", *JSON, *arguments))]

    assert checked("--exclude", "old") == ["a.py", "f.py", "gen_keep.py"]
    assert checked("src") == ["gen_keep.py"]
    assert checked("out") == ["b.py"]
    assert checked("--exclude", "old", "old/e.py") == ["e.py"]
    assert checked("--exclude", "old", "--force-exclude", "old/e.py") == []
    assert "b.py" in checked("--no-respect-gitignore")


def test_symlink_loops(project, cli, tmp_path):
    project("a.py", LOAD)
    (tmp_path / "again").symlink_to(tmp_path)
    (tmp_path / "loop.py").symlink_to("loop.py")
    assert places(cli("check", *JSON)) == [("a.py", 2, "TL301"), ("loop.py", 1, "TL002")]


def test_fix_applies_only_safe_fixes_unless_asked(project, cli):
    file = project("a.py", BOTH)
    result = cli("check", "--fix", "--output-format", "concise")
    assert file.read_text() == LOAD_FIXED + "torch.cuda.set_device(None)\n"
    assert result.exit_code == 1
    assert "Checked 1 file: fixed 1, 1 error left." in result.output
    assert cli("check", "--fix", "--unsafe-fixes").exit_code == 0
    assert file.read_text() == LOAD_FIXED + "torch.cuda.set_device(0)\n"


def test_fix_keeps_mode_and_symlink(project, cli, tmp_path):
    file = project("real/a.py", LOAD)
    file.chmod(0o751)
    (tmp_path / "link.py").symlink_to(file)
    assert cli("check", "--fix").exit_code == 0
    assert (tmp_path / "link.py").is_symlink()
    assert (file.read_text(), file.stat().st_mode & 0o777) == (LOAD_FIXED, 0o751)
    assert [each.name for each in file.parent.iterdir()] == ["a.py"]


def test_fix_that_cannot_be_written_loses_nothing(project, cli, monkeypatch):
    file = project("a.py", LOAD)

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", disk_full)
    result = cli("check", "--fix", *JSON)
    assert (result.exit_code, file.read_text(), places(result)) == (2, LOAD, [("a.py", 2, "TL301")])
    assert "the fixes were not written: No space left on device" in result.stderr
    assert not list(file.parent.glob(".torchlint*"))


def test_fixing_one_file_clears_what_it_caused_in_another(project, cli):
    project("options.py", "import argparse\np = argparse.ArgumentParser()\np.add_argument('--local_rank', type=int)\n")
    project("a.py", "import torch\nfrom options import p\ntorch.cuda.set_device(p.parse_args().local_rank)\n")
    assert [code for _, _, code in places(cli("check", *JSON))] == ["TL101", "TL701"]
    assert cli("check", "--fix", "--unsafe-fixes").exit_code == 0


def test_diff_writes_nothing_and_can_be_applied(project, cli):
    file = project("a.py", LOAD.replace("\n", "\r\n").rstrip())
    before = file.read_bytes()
    result = cli("check", "--diff")
    assert (result.exit_code, file.read_bytes()) == (1, before)
    subprocess.run(["git", "apply", "-p0"], input=result.stdout_bytes, check=True, capture_output=True)
    assert file.read_bytes() == LOAD_FIXED.replace("\n", "\r\n").rstrip().encode()


def test_stdin_stands_for_its_filename(project, cli):
    project("pkg/config.py", "DEVICE = None\n")
    project("pkg/a.py", "")
    code = "import torch, config\ntorch.device(config.DEVICE)\n"
    result = cli("check", "-", "--stdin-filename", "pkg/a.py", input=code)
    assert "pkg/a.py:2:1" in result.output
    assert "2 | torch.device(config.DEVICE)" in result.output
    assert "1 | DEVICE = None" in result.output


@pytest.mark.parametrize(
    ("code", "flags", "output"),
    [(LOAD, [], LOAD_FIXED), ("def (", [], "def ("), (LOAD, ["--exclude", "a.py", "--force-exclude"], LOAD)],
)
def test_stdin_fix_is_a_filter(project, cli, code, flags, output):
    assert cli("check", "--fix", "--stdin-filename", "a.py", *flags, "-", input=code).stdout == output


def test_statistics(project, cli):
    project("a.py", BOTH)
    project("b.py", LOAD)
    lines = cli("check", "--statistics").stdout.splitlines()
    assert [line.split() for line in lines[:2]] == [
        ["2", "TL301", "load-without-map-location"],
        ["1", "TL101", "none-as-device"],
    ]
    assert json.loads(cli("check", "--statistics", *JSON).stdout)[0]["count"] == 2


def test_verbose_lists_unresolved_imports(project, cli):
    project("a.py", "import os, torch, b, missing.part\nfrom .gone import x\n")
    project("b.py", "")
    assert cli("check", "--verbose").stderr == "a.py: unresolved imports: missing.part, .gone\n"


def test_findings_are_the_same_however_a_file_is_checked(project, cli, monkeypatch, tmp_path):
    project("lib/helpers.py", "import torch\ndef pick(name):\n    return torch.device(name)\n")
    code = "from helpers import pick\npick(None)\n"
    for i in range(3):
        project(f"lib/user{i}.py", code)
    whole = cli("check", *JSON, "--jobs", "2", "--no-cache").stdout
    assert len(json.loads(whole)) == 3
    assert [cli("check", *JSON).stdout for _ in ("cold", "warm")] == [whole, whole]
    monkeypatch.chdir(tmp_path.parent)
    name = str(tmp_path / "lib/user0.py")
    assert json.loads(cli("check", *JSON, "--no-cache", name).stdout) == json.loads(whole)[:1]
    assert json.loads(cli("check", *JSON, "--stdin-filename", name, input=code).stdout) == json.loads(whole)[:1]


def test_internal_error_names_the_file_and_spares_the_rest(project, cli, monkeypatch):
    project("a.py", "")
    project("b.py", LOAD)
    judge = files.judge
    monkeypatch.setattr(files, "judge", lambda source, *rest: judge(source, *rest) if source.module.body else 1 / 0)
    result = cli("check", *JSON)
    assert (result.exit_code, places(result)) == (2, [("b.py", 2, "TL301")])
    assert result.stderr.startswith("error: a.py: internal error, please report it: ZeroDivisionError")


def test_rule_command(cli):
    assert "TL201  move-after-device-map" in cli("rule").output
    assert cli("rule", "tl201").output == cli("rule", "move-after-device-map").output
    assert cli("rule", "TL201").output.startswith("# move-after-device-map (TL201)")
    assert cli("rule", "device-map").exit_code == 2


def test_module_entry_point_never_imports_torch(project):
    project("a.py", LOAD)
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "torchlint", "check"], capture_output=True, text=True
    )
    assert (done.returncode, "TL301" in done.stdout) == (1, True)
    assert "torch" not in {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def test_version(cli):
    assert cli("--version").output == f"torchlint {torchlint.__version__}\n"


def test_api(project):
    project("a.py", BOTH)
    assert [finding.code for finding in torchlint.check("a.py", ignore=["TL3"])] == ["TL101"]
    assert [finding.location for finding in torchlint.check_source(LOAD)] == [torchlint.Location(2, 23)]
    assert torchlint.fix_source("# coding: latin-1\n# é\n" + LOAD) == "# coding: latin-1\n# é\n" + LOAD_FIXED
    with pytest.raises(torchlint.UsageError, match="no such file"):
        torchlint.check(["b.py"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_that_cannot_be_written(project):
    project("a.py", LOAD)
    done = subprocess.run(
        f"'{sys.executable}' -m torchlint check > /dev/full", shell=True, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (2, "Error: No space left on device\n")

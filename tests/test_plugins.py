"""Rules from installed packages. Most tests lay the files out as an installer would."""

import importlib.util
import json
import os
import re
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from samples import places

import torchlint
from torchlint import plugin
from torchlint.config.settings import Configuration
from torchlint.testing import assert_findings

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/plugin"
MANUAL = (ROOT / "docs/extending.md").read_text()
RULE = re.search(r"```python\n(from torchlint import plugin.*?)```", MANUAL, re.DOTALL)[1]
PROGRAM = "import torch\nx = torch.ones(2).double().cuda()\n"
TRAP = "import pathlib\npathlib.Path('ran').touch()\n"
JSON = ("--output-format", "json")
FOUND = [("a.py", 2, "ACME101")]


def lay_out(folder, code=RULE, name="acme"):
    info = folder / f"torchlint_{name}-1.0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: torchlint-{name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[torchlint.plugins]\n{name} = torchlint_{name}\n")
    if code is not None:
        (folder / f"torchlint_{name}.py").write_text(code)


@pytest.fixture
def installed(tmp_path_factory, monkeypatch, project):
    """A folder outside the project, on the search path."""
    folder = tmp_path_factory.mktemp("installed")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    lay_out(folder)
    project("torchlint.toml", "plugins = ['acme']\n")
    project("a.py", PROGRAM)
    return folder


def command(*words, python=sys.executable, path=(), flags=()):
    search_path = os.pathsep.join(map(str, [*path, Path(torchlint.__file__).parents[1]]))
    words = [python, *flags, "-m", "torchlint", *words]
    return subprocess.run(words, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": search_path})


def test_it_loads_only_where_it_is_named(installed, project, cli):
    project("other/torchlint.toml", "")
    project("other/b.py", PROGRAM)
    for flags in ([], ["--select", "ACME"], ["-n", "--select", "acme1", "other/b.py", "a.py"], ["--select", "ALL"]):
        assert places(cli("check", *JSON, "-j", "1", *flags)) == FOUND
    assert "unknown rule `ACME101`" in cli("check", "other", "--select", "ACME101").stderr
    project("other/torchlint.toml", "ignore = ['ACME101']")
    assert "other/torchlint.toml: unknown rule `ACME101`" in cli("check").stderr


def test_its_rule_works_wherever_one_is_named(installed, project, cli):
    assert places(cli("check", *JSON, "--ignore", "float64-on-gpu")) == []
    assert places(cli("check", *JSON, "--select", "TL")) == []
    assert places(cli("check", *JSON, "--select", "ACME101", "--ignore", "ACME1")) == FOUND
    assert cli("check", "--config", "severity.ACME = 'error'").stdout.startswith("error[ACME101 float64-on-gpu]")
    assert re.search(r"^ACME101  float64-on-gpu +A tensor of", cli("rule").stdout, re.MULTILINE)
    assert cli("rule", "acme101").stdout.startswith("# float64-on-gpu (ACME101)\n")
    cli("check", "--write-baseline", "b.json")
    assert cli("check", "--baseline", "b.json").exit_code == 0
    assert cli("check", "--add-noqa").exit_code == 0
    assert Path("a.py").read_text().endswith("  # torchlint: ignore[float64-on-gpu]\n")
    for comment in ("noqa: ACME101", "torchlint: ignore"):
        assert torchlint.check_source(f"{PROGRAM.rstrip()}  # {comment}\n", select=["ACME", "TL005"]) == []
    assert [each.code for each in torchlint.check_source("x = 1  # noqa: ACME101", select=["TL005"])] == ["TL005"]


def test_an_edit_to_its_files_renews_the_cache_and_the_editors_settings(installed, cli):
    before = Configuration().settings(Path("a.py").absolute())
    assert "float64 is moved" in cli("check").stdout
    lay_out(installed, RULE.replace("float64 is moved", "a double goes"))
    assert "a double goes" in cli("check").stdout
    assert Configuration().settings(Path("a.py").absolute()) != before


def test_cached_run_imports_it_only_for_sarif(installed, cli):
    lay_out(installed, TRAP + RULE)
    assert "ACME101" in cli("check").stdout
    Path("ran").unlink()
    done = command("check", path=[installed], flags=["-X", "importtime"])
    assert "ACME101" in done.stdout and "torchlint.flow" not in done.stderr and not Path("ran").exists()
    (run,) = json.loads(command("check", "--output-format", "sarif", path=[installed]).stdout)["runs"]
    assert run["tool"]["driver"]["rules"][0]["shortDescription"]["text"] == "A tensor of float64 is moved to a GPU"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "from torchlint",
            "1 / 0\nfrom torchlint",
            "to load: ZeroDivisionError: division by zero (torchlint_acme.py:1)",
        ),
        ("from torchlint", "raise SystemExit(0)\nfrom torchlint", "to load: SystemExit"),
        ("@plugin.rule", "# ", "to load: ValueError: `torchlint_acme` has no rule"),
        ("def register(", "def regsiter(", "has no `register` that subscribes a detector"),
        ('moved, "cuda")', 'moved, ["cuda"])', "each name is an argument of its own"),
        ("ACME101", "TL101", "to load: ValueError: the code `TL101`"),
        ("on=DoubleMoved", "on=plugin.Called", "must be `on` a subclass of Event"),
        ("on(plugin.Called", "on(DoubleMoved", "is none of the general events"),
        ("float64-on-gpu", "none-as-device", "and torchlint has TL101 none-as-device"),
        ("dtype.name", "dtype.title", "failed in the detector `moved`: AttributeError"),
        ("m.scene(event.call.site)", "event.call.site", "failed in the detector `moved`: TypeError"),
        ("event.guard", "event.gaurd", "failed in the rule `float64-on-gpu`: AttributeError"),
        ('"warning"', '"fatal"', "failed in the rule `float64-on-gpu`: TypeError"),
        ('label="slow"', 'fix=lambda: 1, label="slow"', "failed in the fix of `float64-on-gpu`: TypeError"),
    ],
)
def test_a_failure_names_it(installed, cli, old, new, message):
    lay_out(installed, RULE.replace(old, new))
    result = cli("check")
    assert result.exit_code == 2
    assert "the plugin `acme`" in result.stderr and message in result.stderr


def test_what_it_prints_stays_out_of_the_output(installed, cli):
    lay_out(installed, "print('loading')\n" + RULE)
    assert places(cli("check", *JSON)) == FOUND


def test_it_cannot_import_torch(installed):
    lay_out(installed, "import torch\n" + RULE)
    assert "a plugin can't import torch" in command("check", path=[installed]).stderr


@pytest.mark.parametrize("folder", ["", "libs", ".venv/lib/python3/site-packages"])
def test_one_in_the_project_is_not_found(project, cli, monkeypatch, tmp_path, folder):
    project("src/torchlint.toml", "plugins = ['acme']")
    project("src/a.py", PROGRAM)
    lay_out(tmp_path / folder, TRAP + RULE)
    monkeypatch.syspath_prepend(folder)
    assert "no plugin `acme` is installed outside the checked project" in cli("check", "src").stderr
    assert not Path("ran").exists()


def test_the_project_cannot_shadow_it_or_its_imports(installed, project):
    lay_out(installed, RULE.replace("    if event.scene", "    import acme_words\n    if event.scene"))
    (installed / "acme_words.py").touch()
    lay_out(Path.cwd(), TRAP)
    project("acme_words/__init__.py", TRAP)
    assert "ACME101" in command("check", "a.py", path=[".", installed]).stdout
    (installed / "acme_words.py").unlink()
    assert "`acme_words` is in the checked project" in command("check", "-n", "a.py", path=[".", installed]).stderr
    assert not Path("ran").exists()


def test_the_working_directory_shadows_none_of_torchlints_imports(installed, project):
    for name in ("csv.py", "click.py", "tomli.py", "dataclasses.py"):
        project(name, "open('ran', 'w')")
    assert "ACME101" in command("check", "a.py", path=[installed]).stdout
    assert not Path("ran").exists()


@pytest.mark.parametrize("kind", ["path", "finder", "link"])
def test_editable_install_into_the_project_is_refused(installed, project, cli, monkeypatch, kind):
    source = project("tools/torchlint_acme.py", TRAP + RULE)
    (installed / source.name).unlink()

    class Finder:
        def find_spec(self, name, path, target=None):
            return importlib.util.spec_from_file_location(name, source) if name == source.stem else None

    if kind == "path":
        monkeypatch.syspath_prepend(source.parent)
    elif kind == "finder":
        monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    else:
        (installed / source.name).symlink_to(source)
    assert "plugin `acme`: `torchlint_acme` is in the checked project" in cli("check", "a.py").stderr
    assert not Path("ran").exists()


@pytest.mark.skipif(os.name == "nt", reason="the environment has another layout")
def test_the_projects_own_environment_is_where_it_is_installed(project):
    project("torchlint.toml", "plugins = ['acme']")
    project("a.py", PROGRAM)
    venv.create(".venv", symlinks=True)
    lay_out(next(Path(".venv").glob("lib/*/site-packages")))
    assert "ACME101" in command("check", python=".venv/bin/python", path=site.getsitepackages()).stdout


def test_the_manual_names_the_whole_api_and_its_test_passes(installed):
    assert [name for name in plugin.__all__ if f"`{name}`" not in MANUAL] == []
    names = {}
    exec(re.search(r"```python\n(from torchlint.testing .*?)```", MANUAL, re.DOTALL)[1], names)
    names["test_float64"]()
    with pytest.raises(AssertionError, match="found: nothing"):
        assert_findings("x = 1  # warning: float64-on-gpu", plugins=["acme"])


@pytest.mark.installs
def test_the_example_installs_and_passes_its_tests(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path, EXAMPLE], check=True
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    words = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "-c",
        EXAMPLE / "pyproject.toml",
        EXAMPLE / "tests",
    ]
    done = subprocess.run(words, capture_output=True, text=True, env=environment)
    assert "3 passed" in done.stdout, done.stdout
    (tmp_path / "project").mkdir()
    (tmp_path / "project/torchlint.toml").write_text("plugins = ['acme']")
    words = [sys.executable, "-m", "torchlint", "rule", "ACME101"]
    assert "## Wrong" in subprocess.check_output(words, text=True, env=environment, cwd=tmp_path / "project")

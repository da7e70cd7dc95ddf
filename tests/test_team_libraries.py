"""Spec files that the configuration names."""

import json
from dataclasses import fields
from pathlib import Path

import pytest
from samples import places

import torchlint
from torchlint.config.settings import Configuration
from torchlint.engine.files import check_file
from torchlint.engine.tasks import Task
from torchlint.library.core.changes import Change
from torchlint.library.core.schema import Spec
from torchlint.source.workspace import Workspace
from torchlint.testing import assert_findings, read_cases

MANUAL = Path(__file__).parents[1] / "docs/extending.md"
JSON = ("--output-format", "json")
LIBRARIES = "libraries = ['acme.toml']\n"
READER = "[[api]]\nnames = 'read'\nreturns = 'tensor'\ndevice = '{}'\n"
PROGRAM = "import acme, torch\ntorch.nn.Linear(2, 2).cuda()(acme.read())\n"


def test_the_manuals_example():
    assert_findings(read_cases(MANUAL)[0])


def test_the_manual_has_every_key():
    keys = {each.name for kind in (Spec, Change) for each in fields(kind)} - {"name"}
    assert {key for key in keys if f"`{key}`" not in MANUAL.read_text()} == set()


def test_the_testing_helper_takes_spec_files(project):
    project("acme.toml", READER.format("cpu"))
    assert_findings(PROGRAM.rstrip() + "  # error: device-mismatch", libraries=["acme.toml"])
    with pytest.raises(AssertionError, match=r"marked: nothing\nfound:\n  main.py:2: error: device-mismatch: "):
        assert_findings(PROGRAM, libraries=["acme.toml"])


def test_configurations_stay_apart_and_edits_are_seen(project, cli):
    for folder, device in (("a", "cpu"), ("b", None), ("c", "cuda"), ("d", "cpu")):
        project(f"{folder}/{folder}.py", PROGRAM)
        if device:
            project(f"{folder}/torchlint.toml", LIBRARIES)
            project(f"{folder}/acme.toml", "\ufeff" + READER.format(device).replace("\n", "\r\n"))
    assert [name for name, *_ in places(cli("check", *JSON, "-j", "1"))] == ["a.py", "d.py"]
    project("c/acme.toml", READER.format("cpu"))
    assert [name for name, *_ in places(cli("check", *JSON))] == ["a.py", "c.py", "d.py"]


def test_a_long_lived_workspace_forgets_what_rested_on_a_spec(project):
    code = "import acme, torch\nx = torch.ones(2).acme_copy()\nx + torch.ones(2).cuda()\n"
    file, workspace = project("a.py", code), Workspace()
    project("torch.toml", "[[api]]\nin = 'torch.Tensor'\nnames = 'acme_copy'\nmodel = 'detach'")

    def codes(configuration):
        project("torchlint.toml", configuration)
        workspace.parse(file, code.encode()).answers["stale"] = True
        return [each.code for each in check_file(Task(file, Configuration().settings(file)), workspace).findings]

    without = codes("")
    assert codes("libraries = ['torch.toml']") == ["TL102"] != without
    assert "stale" not in workspace.parse(file, code.encode()).answers
    assert codes("") == without


@pytest.mark.parametrize(
    ("head", "found"), [("", ["inner.py", "main.py"]), ("is_always_installed = false\n", ["inner.py"])]
)
def test_package_whose_source_is_in_the_project(project, head, found):
    project("torchlint.toml", LIBRARIES)
    project("acme.toml", head + READER.format("cpu"))
    project(
        "acme/__init__.py", "import torch\ndef read():\n    return eval('1')\ndef ones():\n    return torch.ones(2)\n"
    )
    project("acme/inner.py", PROGRAM.replace("read", "ones"))
    project("main.py", PROGRAM)
    assert [each.filename.name for each in torchlint.check(".")] == found


CHANGES = """
distribution = "Acme.ML"

[[change]]
names = "old"
deprecated = "1.5"
removed = "2.0"
successor = "acme.new"
is_renamed = true

[[change]]
pattern = 'acme\\.train'
keyword = "lr"
removed = "2.0"
"""


@pytest.mark.parametrize(
    ("pin", "setting", "found"),
    [
        ("", "", [(2, "TL801", "warning"), (4, "TL801", "warning")]),
        ("acme-ml==1.0", "", []),
        ("acme-ml==1.6", "", [(3, "TL802", "warning")]),
        ("acme-ml==1.0", "versions.acme = '2.1'", [(2, "TL801", "error"), (4, "TL801", "error")]),
    ],
)
def test_changes_follow_the_packages_version(project, cli, pin, setting, found):
    project("torchlint.toml", LIBRARIES + setting)
    project("acme.toml", CHANGES)
    project("requirements.txt", pin)
    project("a.py", "import acme\nfrom acme import old\nold()\nacme.train(lr=1)\n")
    assert [(e["location"]["row"], e["code"], e["severity"]) for e in json.loads(cli("check", *JSON).stdout)] == found


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("acme", "[[api]]\nnames = 'f'\nretrns = 'module'", "number 1: unknown key `retrns`; did you mean `returns`?"),
        ("acme", "[[api]]\nnames = 'acme.f'\nreturns = 'module'", "`names` start after the package's name: write `f`"),
        ("acme", "[[api]]\nnames = 'f'\nreturns = 'net'", "`returns` can't be 'net': it takes one of 'module', "),
        (
            "acme",
            "[[api]]\nnames = 'f'\nmodel = 'optimiser'",
            "'optimiser'; did you mean `optimizer`?",
        ),
        ("acme", "[[api]]\nnames = 'f'\nmodel = 'layer'", "needs `instance`"),
        ("acme", "[[api]]\nnames = 'f'\nsizes = 'Shape'", "`sizes` can't be 'Shape'"),
        ("acme", "[[api]]\nnames = 'f'\nsizes = 'conv two'", "`sizes` can't be 'conv two'"),
        ("acme", "[[api]]\nnames = 'f'\nrank = -1", "`rank` can't be -1"),
        ("acme", "[[api]]\nnames = 'f, g'", "`names` and `in` take Python names"),
        ("acme", "[[api]]\nin = 'other'\nnames = 'f'", "`in` must be within `acme`"),
        ("acme", "[[api]]\npattern = 'acme.('", "`pattern` is no regular expression"),
        ("acme", "[[api]]\npattern = 'other.+'", "`pattern` must start with `acme\\.`"),
        ("acme", "[[alias]]\npattern = 'acme.f'\nusual = '\\2'", "`usual` doesn't fit the pattern"),
        ("acme", "[[change]]\nnames = 'f'\nremoved = '1..2'", "`removed` must be a release"),
        ("acme", "[api]\nnames = 'f'", "`api` is no array of tables"),
        ("acme", "is_always_installed = 'yes'", "`is_always_installed` can't be 'yes'"),
        ("acme", "[[api]\n", "line 1"),
        ("acme", b"\xff", "not UTF-8"),
        ("acme", None, "no such file"),
        ("acme-ml", "", "named after the package's import name"),
        ("os", "", "can't describe the standard library"),
        ("timm", "[[api]]\nin = 'timm.layers'\nnames = 'Mlp'\nreturns = 'input'", "has its `returns` already"),
        ("torch", "[[api]]\nnames = 'load'\nreturns = 'module'", "has a model of `torch.load` already"),
    ],
)
def test_wrong_spec_is_refused_with_its_file_and_key(project, cli, name, text, message):
    project("torchlint.toml", f"libraries = ['{name}.toml']")
    project("a.py", "")
    if text is not None:
        project(f"{name}.toml", text)
    result = cli("check")
    assert result.exit_code == 2
    assert f"{name}.toml" in result.stderr and message in result.stderr

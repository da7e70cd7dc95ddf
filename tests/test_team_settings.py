"""`fail-on`, `baseline`, `severity`, `banned-api`, and the schema of all settings."""

import json
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import jsonschema
import pytest
import tomli
from samples import BOTH, LOAD, places

import torchlint
from torchlint.config.options import READERS, Options, read_options
from torchlint.testing import assert_findings, read_cases

ROOT = Path(__file__).parents[1]
SCHEMA = json.loads((ROOT / "torchlint.schema.json").read_text())
JSON = ("--output-format", "json")


def test_fail_on_is_each_files_own_and_the_flag_wins(project, cli):
    project("lenient/torchlint.toml", "fail-on = 'error'")
    project("lenient/a.py", LOAD)
    project("b.py", LOAD)
    runs = (["lenient"], ["lenient", "--fail-on", "warning"], ["."], [".", "--fail-on", "error"])
    assert [cli("check", *each).exit_code for each in runs] == [0, 1, 1, 0]


def test_severity_goes_by_the_most_specific_key(project, cli):
    def severities(*flags):
        return [each["severity"] for each in json.loads(cli("check", *JSON, *flags).stdout)]

    project("a.py", BOTH)
    assert severities() == ["warning", "error"]
    project("torchlint.toml", "fail-on = 'error'\n[severity]\nload-without-map-location = 'error'\nALL = 'warning'")
    assert severities() == ["error", "warning"]
    assert cli("check").exit_code == 1
    assert cli("check", "--config", "severity.TL3 = 'warning'").exit_code == 0


def test_each_configuration_has_its_baseline(project, cli):
    for name in ("one", "two"):
        project(f"{name}/torchlint.toml", "baseline = 'accepted.json'")
        project(f"{name}/a.py", LOAD)
    assert "one/accepted.json: no such baseline" in cli("check").stderr
    for name in ("one", "two"):
        assert cli("check", name, "--write-baseline", f"{name}/accepted.json").exit_code == 0
    assert "The baselines hide 2 findings." in cli("check").stdout
    project("two/a.py", BOTH)
    assert places(cli("check", *JSON)) == [("a.py", 3, "TL101")]
    assert len(places(cli("check", *JSON, "--no-baseline"))) == 3
    assert len(places(cli("check", *JSON, "--baseline", "one/accepted.json"))) == 2


def test_cached_run_with_all_settings_imports_no_analysis(project, cli):
    project("acme.toml", "[[api]]\nnames = 'f'\nreturns = 'module'")
    project(
        "torchlint.toml", "baseline = 'b.json'\nlibraries = ['acme.toml']\nseverity.TL3 = 'error'\nbanned-api.x = ''"
    )
    project("a.py", BOTH)
    cli("check", "--write-baseline", "b.json")
    project("a.py", LOAD)
    cli("check")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "torchlint", "check"], capture_output=True, text=True
    )
    assert "hides 1 finding. It lists 1 more that has gone" in done.stdout
    assert not re.search(r"libcst|torchlint\.(flow|config\.plugins|rules\.plugins)", done.stderr)


@pytest.mark.parametrize("case", read_cases(ROOT / "tests/banned_api_cases.md"), ids=lambda case: case.title)
def test_banned_api(case):
    assert_findings(case, select=["banned-api"])


def test_ban_has_the_teams_message_and_stays_in_its_folder(project):
    project("a/torchlint.toml", '[banned-api]\n"torch.Tensor.cuda".msg = """use\n.to(device)"""')
    for name in ("a/x.py", "b/x.py"):
        project(name, "import torch\ntorch.ones(1).cuda()\n")
    found = [(each.filename.parent.name, each.message) for each in torchlint.check(".")]
    assert found == [("a", "`torch.Tensor.cuda` is banned: use .to(device)")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fail-on = 'advice'", '`fail-on` must be "error" or "warning"'),
        ("baseline = ['b.json']", "`baseline` must be the path of a file"),
        ("severity.TL301 = 'off'", '`severity.TL301` must be "error" or "warning"'),
        ("severity.none-as-devise = 'error'", "did you mean `none-as-device`?"),
        ("[banned-api]\ntorch.load = 'no'", "A dotted name needs quotes"),
        ("[banned-api]\n'torch.*' = 'no'", "`banned-api.torch.*`: a key of this table is a dotted name"),
    ],
)
def test_bad_setting_names_its_key(project, cli, text, message):
    project("torchlint.toml", text)
    project("a.py", "")
    result = cli("check")
    assert result.exit_code == 2
    assert "torchlint.toml: " in result.stderr and message in result.stderr


def test_schema_and_manual_have_the_readers_keys():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert list(SCHEMA["properties"]) == list(READERS)
    assert {each.name.replace("_", "-") for each in fields(Options)} == {*READERS, "root", "origin"}
    assert [key for key in READERS if f"`{key}`" not in (ROOT / "docs/configuration.md").read_text()] == []


def is_read(table):
    try:
        read_options(table, ROOT, "")
    except torchlint.UsageError:
        return False
    return True


@pytest.mark.parametrize("key", [*READERS, "unknown"])
def test_schema_accepts_what_the_reader_accepts(key):
    plain = [True, 2.1, "", "error", "warning", "b.json", [], ["TL1"], [1], {}]
    inner = [2.1, ["TL1"], [1], {"msg": "no"}, {"msg": 1}, {"msg": "no", "more": "no"}, {"load": "no"}, "2.1"]
    inner += ["error", "advice"] * (key != "versions")  # a schema can't parse a range
    values = [*plain, *({"torch": each} for each in inner), *({name: "2.1"} for name in ("a.b", "a.", "a.*", "f()"))]
    validator = jsonschema.Draft7Validator(SCHEMA)
    assert [each for each in values if validator.is_valid({key: each}) != is_read({key: each})] == []


def test_the_manuals_examples_are_valid():
    blocks = re.findall(r"```toml\n(\[tool\.torchlint.*?)```", (ROOT / "docs/configuration.md").read_text(), re.DOTALL)
    assert len(blocks) >= 3
    for table in (tomli.loads(each)["tool"]["torchlint"] for each in blocks):
        jsonschema.validate(table, SCHEMA)
        assert is_read(table)

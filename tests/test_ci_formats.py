import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import pytest
import yaml
from samples import BOTH, LOAD, NONE_DEVICE, notebook

from torchlint.cli.output import FORMATS

ADAGRAD = "import torch\nm = torch.nn.Linear(1, 1)\no = torch.optim.Adagrad(m.parameters())\ns = '😀'\nm.cuda()\n"
# The finding's message quotes this operand.
QUOTED = 'import torch\nd = {"%s": torch.ones(2)}\nd["%s"] + torch.ones(2).cuda()\n'


@pytest.fixture(autouse=True)
def outside_ci(monkeypatch):
    for variable in ("GITHUB_WORKSPACE", "CI_PROJECT_DIR"):
        monkeypatch.delenv(variable, raising=False)


def report(cli, output_format, *arguments):
    return cli("check", "--output-format", output_format, *arguments).stdout


def sarif_run(cli):
    (run,) = json.loads(report(cli, "sarif"))["runs"]
    return run


def annotations(text):
    """Reads the output as GitHub's runner does."""
    commands = [re.fullmatch(r"::(\w+) (.*?)::(.*)", line) for line in text.splitlines()]
    pairs = [(c[1], [pair.split("=", 1) for pair in c[2].split(",")], c[3]) for c in commands]
    return [(name, {key: unquote(value) for key, value in own}, unquote(data)) for name, own, data in pairs]


def test_sarif_has_rules_places_and_the_trace_as_a_code_flow(project, cli):
    project("my lib/pick.py", "import torch\ndef pick(name):\n    return torch.device(name)\n")
    project("my lib/a.py", "from pick import pick\n'😀'; pick(None)\n")
    run = sarif_run(cli)
    (result,) = run["results"]
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["name"] == "none-as-device"
    assert (result["ruleId"], result["level"], run["columnKind"]) == ("TL101", "error", "unicodeCodePoints")
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20lib/a.py", "uriBaseId": "SRCROOT"},
        "region": {"startLine": 2, "startColumn": 6, "endLine": 2, "endColumn": 16},
    }
    flow = [each["location"]["physicalLocation"] for each in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    assert ("my%20lib/pick.py", 3) in [(e["artifactLocation"]["uri"], e["region"]["startLine"]) for e in flow]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_sarif_fix_gives_what_fix_writes(project, cli, newline):
    text = ADAGRAD.replace("\n", newline)
    file = project("a.py", text)
    lines = text.splitlines(keepends=True)
    for each in reversed(sarif_run(cli)["results"][0]["fixes"][0]["artifactChanges"][0]["replacements"]):
        region = each["deletedRegion"]
        start, end = (
            len("".join(lines[: region[f"{e}Line"] - 1])) + region[f"{e}Column"] - 1 for e in ("start", "end")
        )
        text = text[:start] + each["insertedContent"]["text"] + text[end:]
    assert "fixed 1" in cli("check", "--fix", "--unsafe-fixes").output
    assert file.read_bytes().decode() == text


@pytest.mark.skipif("SARIF_SCHEMA" not in os.environ, reason="set SARIF_SCHEMA to OASIS's sarif-schema-2.1.0.json")
def test_sarif_is_valid(project, cli):
    schema = json.loads(Path(os.environ["SARIF_SCHEMA"]).read_bytes())
    jsonschema.validate(json.loads(report(cli, "sarif")), schema)
    for name, content in {"a b.py": BOTH + ADAGRAD, "b.ipynb": notebook(BOTH), "c.py": "(", "d.ipynb": ""}.items():
        project(name, content)
    diagnosis = cli("diagnose", "--output-format", "sarif", input="KeyError: 1").stdout
    for text in (report(cli, "sarif"), diagnosis):
        jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())


def test_sarif_message_holds_no_link_and_no_placeholder(project, cli):
    project("a.py", QUOTED % (("[a](1) {0}",) * 2))
    assert 'd["[a] (1) {{0}}"]' in sarif_run(cli)["results"][0]["message"]["text"]


def test_github(project, cli, monkeypatch, tmp_path):
    project("sub/a,b: 100%.py", LOAD)
    project("sub/b.ipynb", notebook("md:", NONE_DEVICE))
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.chdir("sub")
    script, cell = annotations(report(cli, "github"))
    place = {"file": "sub/a,b: 100%.py", "line": "2", "endLine": "2", "col": "23", "endColumn": "41"}
    assert script[:2] == ("warning", {"title": "torchlint (TL301 load-without-map-location)", **place})
    assert "\nhelp: " in script[2]
    assert (cell[0], "line" in cell[1], "cell 2, line 2" in cell[2]) == ("error", False, True)


def test_github_annotation_cannot_be_forged(project, cli):
    project("a\n::error::x.py", QUOTED % (("%0A::error::forged",) * 2))
    ((_, _, message),) = annotations(report(cli, "github"))
    assert 'd["%0A::error::forged"]' in message


def test_gitlab_fingerprints_differ_and_survive_moving(project, cli):
    twice = LOAD + LOAD.splitlines(keepends=True)[1]
    project("a.py", twice)
    first, second = json.loads(report(cli, "gitlab"))
    assert (first["check_name"], first["severity"]) == ("load-without-map-location", "minor")
    assert first["location"] == {"path": "a.py", "lines": {"begin": 2, "end": 2}}
    assert first["description"].startswith("TL301: ") and first["fingerprint"] != second["fingerprint"]
    project("a.py", "\n\n" + twice)
    assert [each["fingerprint"] for each in json.loads(report(cli, "gitlab"))] == [
        first["fingerprint"],
        second["fingerprint"],
    ]


@pytest.mark.parametrize("output_format", FORMATS)
def test_no_format_lets_users_text_act_on_a_log_or_a_terminal(project, cli, output_format):
    project("::error::x ##[error]\x1b[2J.py", QUOTED % (("##[error]x",) * 2) + "# torchlint: ignore[##[error\x9b]\n")
    result = cli("check", "--output-format", output_format, color=output_format != "full")
    assert result.exit_code == 1
    assert not re.search(r"##\[|\x1b|\x9b|^\s*::error::", result.output, re.MULTILINE)
    if output_format == "json":
        assert "##[error]x" in json.loads(result.stdout)[0]["message"]


def test_output_file(project, cli, tmp_path):
    file = project("a.py", LOAD)
    result = cli("check", "--output-format", "gitlab", "-o", "out/report.json")
    assert (result.exit_code, result.stdout, len(json.loads((tmp_path / "out/report.json").read_text()))) == (1, "", 1)
    assert (cli("check", "-o", "a.py").exit_code, file.read_text()) == (2, LOAD)


def test_action_checks_the_paths_that_it_is_given(project, cli, tmp_path):
    """Runs the action's own script, with this environment standing for the one that it installs."""
    project("my code/a.py", LOAD)
    cli("check", "--write-baseline", "old.json")
    project("my code/b.py", NONE_DEVICE)
    project("other/c.py", NONE_DEVICE)
    project("temp/torchlint/bin/torchlint", f'#!/bin/sh\nexec "{sys.executable}" -m torchlint "$@"\n').chmod(0o755)
    step = yaml.safe_load((Path(__file__).parents[1] / "action.yml").read_text())["runs"]["steps"][-1]
    inputs = {"PATHS": "my code\n", "ARGS": "--fail-on error", "BASELINE": "old.json", "SARIF_FILE": "out.sarif"}
    assert inputs.keys() == step["env"].keys()
    runner = {"RUNNER_TEMP": str(tmp_path / "temp"), "RUNNER_OS": "Linux"}
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(command, env=os.environ | inputs | runner, capture_output=True, text=True)
    assert (done.returncode, [each[1]["file"] for each in annotations(done.stdout)]) == (1, ["my code/b.py"])
    assert len(json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["results"]) == 1

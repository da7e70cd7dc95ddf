import json

from samples import LOAD, notebook

AGENT = """\
from transformers import AutoModel
model = AutoModel.from_pretrained(
    "m", device_map="auto",
)
name = "😀"; model.half().to("cuda")
"""


def test_full(project, cli):
    project("agent.py", AGENT)
    assert cli("check").output == (
        'error[TL201 move-after-device-map]: `model` is placed by `device_map="auto"` and can\'t be moved\n'
        "  --> agent.py:5:26\n"
        ' 3 |     "m", device_map="auto",\n'
        "   |          ----------------- may spread the layers over GPUs, CPU and disk\n"
        "   ...\n"
        ' 5 | name = "😀"; model.half().to("cuda")\n'
        "   |                           ^^^^^^^^^^ fails once a layer is offloaded\n"
        "help: drop the move, and send the inputs to `model.device`\n"
        "fix: drop the move\n"
        "\n"
        "Checked 1 file: 1 error.\n"
        "Fixable: 1 with --fix.\n"
    )


def test_colour_only_on_a_terminal(project, cli, monkeypatch):
    project("agent.py", AGENT)
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[31m" in cli("check", color=True).output
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in cli("check", color=True).output


def test_repeats_are_folded_but_each_is_named(project, cli):
    for i in range(5):
        project(f"f{i}.py", LOAD)
    output = cli("check").output
    assert output.count("^^^ puts") == 3
    assert "2 more findings" in output
    assert "\n  f3.py:2:23\n  f4.py:2:23\n" in output


def test_users_text_cannot_act_on_the_terminal(project, cli):
    project("a\nb.py", "import torch\ntorch.load('\x1b[2J\u202e[bold]')\n")
    output = cli("check", color=True).output
    assert "\\x1b[2J\\u202e[bold]" in output
    assert "a\\nb.py:2:1" in output


def test_concise(project, cli):
    project("a.py", "import torch\ntorch.device(None)\n")
    project("b.ipynb", notebook("import torch", "torch.device(None)"))
    assert cli("check", "--output-format", "concise", "--quiet").output == (
        "a.py:2:1: TL101 `torch.device` gets None\nb.ipynb:cell 2:1:1: TL101 `torch.device` gets None\n"
    )


def test_json(project, cli):
    file = project("agent.py", AGENT)
    (finding,) = json.loads(cli("check", "--output-format", "json").stdout)
    assert finding.items() >= {
        "code": "TL201",
        "name": "move-after-device-map",
        "severity": "error",
        "filename": str(file),
        "cell": None,
        "location": {"row": 5, "column": 26},
        "end_location": {"row": 5, "column": 36},
    }.items()  # fmt: skip
    edit = {"location": {"row": 5, "column": 25}, "end_location": {"row": 5, "column": 36}, "content": ""}
    assert finding["fix"] == {"applicability": "safe", "message": "Drop the move", "edits": [edit]}
    (step,) = finding["trace"]
    assert (step["filename"], step["cell"], step["location"]) == (str(file), None, {"row": 3, "column": 10})


def test_trace_goes_on_into_the_imported_file(project, cli):
    project("helpers.py", "import torch\ndef pick(name):\n    return torch.device(name)\n")
    project("a.py", "from helpers import pick\npick(None)\n")
    output = cli("check").output
    assert "  --> a.py:2:1\n" in output
    assert "  ::: helpers.py:3:12\n 3 |     return torch.device(name)\n" in output


def test_lsp_counts_utf16_units(project, cli):
    file = project("my agent.py", AGENT.replace("\n", "\r\n"))
    (published,) = json.loads(cli("check", "--output-format", "lsp").stdout)
    (diagnostic,) = published["diagnostics"]

    def span(line, start, end):
        return {"start": {"line": line, "character": start}, "end": {"line": line, "character": end}}

    assert published["uri"] == file.as_uri()
    assert (diagnostic["range"], diagnostic["severity"], diagnostic["code"]) == (span(4, 26, 36), 1, "TL201")
    assert diagnostic["relatedInformation"][0]["location"] == {"uri": file.as_uri(), "range": span(2, 9, 26)}
    assert diagnostic["data"]["fix"]["edits"] == [{"range": span(4, 25, 36), "newText": ""}]

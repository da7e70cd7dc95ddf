import pytest
from samples import notebook

import torchlint


def is_reported(code):
    return bool(torchlint.check_source("import torch\n" + code, select=["TL301"]))


@pytest.mark.parametrize(
    "code",
    [
        "torch.load(p)  # torchlint: ignore[load-without-map-location]",
        "torch.load(p)  # type: ignore  # torchlint: ignore[TL101, TL301] saved on the CPU",
        "torch.load(p)  # torchlint: ignore",
        "torch.load(p)  # noqa: E501,TL301",
        "torch.load(p)  # noqa",
        "x = [  # noqa: TL301\n    torch.load(p),\n]",
        "x = [\n    torch.load(p),\n]  # noqa: TL301",
        "if (\n    torch.load(p)\n):  # noqa: TL301\n    pass",
        "\f\ntorch.load(p)  # noqa: TL301",
        "torch.load(p)\n# torchlint: ignore-file[TL301]",
        "# torchlint: ignore-file\ntorch.load(p)",
        "# torchlint: ignore[TL301] saved on the CPU\ntorch.load(p)",
        "# torchlint: ignore\r\ntorch.load(p)\r\n",
        "# torchlint: ignore[TL301]\n# torchlint: ignore[TL101]\n# a reason\nx = [\n    torch.load(p),\n]",
        "x = [\n    # torchlint: ignore[TL301]\n    torch.load(p),\n]",
        "def f():\n\t# torchlint: ignore[TL301]\n\treturn torch.load(p)",
        "# torchlint: ignore[TL301]\nif (\n    torch.load(p)\n):\n    pass",
        "if a:\n    pass\n# torchlint: ignore[TL301]\nelif torch.load(p):\n    pass",
        "# torchlint: ignore[TL301]\n@first\n@second(torch.load(p))\ndef f(x=torch.load(q)):\n    pass",
        "@first(torch.load(p))  # torchlint: ignore[TL301]\nclass A:\n    pass",
        "# torchlint: ignore[TL301]\nx = 1; torch.load(p)",
    ],
)
def test_silenced(code):
    assert not is_reported(code)


@pytest.mark.parametrize(
    "code",
    [
        "torch.load(p)  # torchlint: ignore[none-as-device]",
        "torch.load(p)  # noqa: E501",
        "torch.load('# noqa')",
        "torch.load(p)\nx = 1  # noqa",
        "if torch.load(p):\n    pass  # noqa",
        "def f():  # noqa\n    torch.load(p)",
        "# torchlint: ignore-file[TL101]\ntorch.load(p)",
        "# noqa: TL301\ntorch.load(p)",
        "# torchlint: ignore[TL301]\n\ntorch.load(p)",
        "# torchlint: ignore[TL301]\nx = 1\ntorch.load(p)",
        "x = 1  # torchlint: ignore[TL301]\ntorch.load(p)",
        "# x = torch.load(q)  # torchlint: ignore[TL301]\ntorch.load(p)",
        "x = [\n    1,\n    # torchlint: ignore[TL301]\n]\ntorch.load(p)",
        "# torchlint: ignore[TL301]\nif a:\n    torch.load(p)",
        "# torchlint: ignore[TL301]\n@first\ndef f():\n    torch.load(p)",
        "torch.load(p)\n# torchlint: ignore[TL301]",
    ],
)
def test_not_silenced(code):
    assert is_reported(code)


def test_comment_above_stays_in_its_cell(project):
    above = "# torchlint: ignore[TL301]\n"
    file = project("a.ipynb", notebook("import torch", above + "%time torch.load(p)", above, "torch.load(q)"))
    assert [(each.cell, each.code) for each in torchlint.check(file, select=["TL301", "TL005"])] == [
        (3, "TL005"),
        (4, "TL301"),
    ]


def test_add_noqa_extends_a_comment_above(project, cli):
    text = "import torch\n# torchlint: ignore[TL301{}]\ntorch.load(p), torch.device(None)\n"
    file = project("a.py", text.format(""))
    assert (cli("check", "--add-noqa").exit_code, file.read_text()) == (0, text.format(", none-as-device"))


def test_fix_adds_no_line_between_a_comment_and_its_statement(project):
    project("torchlint.toml", "banned-api = { argparse = 'use click' }")
    silenced = "# torchlint: ignore[banned-api]\nimport argparse\n"
    rest = "parser = argparse.ArgumentParser()\nparser.add_argument('--local_rank', type=int)\nimport torch\n"
    code = silenced + rest + "torch.cuda.set_device(parser.parse_args().local_rank)\n"
    assert torchlint.fix_source(code, unsafe=True).startswith("import os\n" + silenced)


ABOVE = "# torchlint: ignore[banned-api] agreed\n"
NET = "import torch\nmodel = torch.nn.Linear(8, 1)\n"
ADAM = "optimizer = torch.optim.Adam(model.parameters())\n"
BACKWARD = "for x in data:\n    model(x).sum().backward()\n"
FALLBACK = NET + "model.to('cuda' if torch.cuda.is_available() else 'cpu')\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (NET + ADAM + ABOVE + "model.cuda()\nprint(1)\n", NET + ABOVE + "model.cuda()\n" + ADAM + "print(1)\n"),
        (
            FALLBACK + ABOVE + "torch.cuda.synchronize()\n",
            FALLBACK + f"if torch.cuda.is_available():\n    {ABOVE}    torch.cuda.synchronize()\n",
        ),
        *(
            (
                NET + ADAM + BACKWARD + f"    {clearing}    optimizer.step()\n",
                NET + ADAM + BACKWARD + f"{left}    optimizer.step()\n    optimizer.zero_grad()\n",
            )
            for clearing, left in [
                (f"{ABOVE}    optimizer.zero_grad()\n", ""),
                (f"optimizer.zero_grad()  {ABOVE}", ""),
                (f"{ABOVE}    optimizer.zero_grad()  # why\n", "    # why\n"),
            ]
        ),
    ],
    ids=["moved", "put under an if", "removed", "removed with it on its line", "removed beside a remark"],
)
def test_fix_passes_no_comment_on_to_another_statement(before, after):
    assert torchlint.fix_source(before, unsafe=True) == after


@pytest.mark.parametrize(
    ("comment", "warning"),
    [
        ("ignore TL102", "this comment ignores every rule; for one, write `[TL102]` with its brackets"),
        ("ignore-file(TL102)", "this comment ignores every rule; for one, write `[TL102]` with its brackets"),
        ("disable=TL102", "this comment does nothing; write `# torchlint: ignore[RULE]`"),
        ("ignore it was saved on the CPU", None),
        ("ignore [TL102]", None),
        ("see the manual", None),
    ],
)
def test_comment_that_is_likely_a_slip_is_pointed_out(project, cli, comment, warning):
    project("a.py", f"x = 1  # torchlint: {comment}\n")
    assert cli("check").stderr == (f"warning: a.py:1: {warning}\n" if warning else "")


def test_misspelt_rule_is_pointed_out(project, cli):
    project("a.py", "x = 1  # torchlint: ignore[none-as-devise]\n")
    assert cli("check").stderr == "warning: a.py:1: unknown rule `none-as-devise`; did you mean `none-as-device`?\n"


IGNORE = "  # torchlint: ignore[load-without-map-location]"


@pytest.mark.parametrize(
    "expected",
    [
        "torch.load(p)@",
        "torch.load(p)  # noqa: E501 a path ending in \\@",
        "x = [\n    torch.load(p),@\n]",
        "x = torch.load(p), \\\n    1@",
        "x = torch.load(p), '''a\nb'''@",
        "x = f'''\n{torch.load(p)}\n'''@",
        "if torch.load(p):@\n    pass",
        "def f(x=torch.load(p)):@\n    pass",
        "x = torch.load(p), torch.load(q)@",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_add_noqa_puts_its_comment_where_one_can_stand(project, cli, expected, newline):
    text = f"import torch\n{expected}\n".replace("\n", newline)
    file = project("a.py", text.replace("@", ""))
    assert cli("check", "--add-noqa").exit_code == 0
    assert file.read_bytes().decode() == text.replace("@", IGNORE)


def test_add_noqa_lists_several_rules_in_one_comment(project, cli):
    file = project("a.ipynb", notebook("import torch", "torch.load(p), torch.device(None)"))
    assert cli("check").exit_code == 1
    assert "silenced 2, no findings left" in cli("check", "--add-noqa").output
    silenced = "torch.load(p), torch.device(None)  # torchlint: ignore[load-without-map-location, none-as-device]"
    assert file.read_text() == notebook("import torch", silenced)


def test_add_noqa_leaves_what_it_cannot_silence(project, cli):
    file = project("a.py", "x = (")
    assert (cli("check", "--add-noqa").exit_code, file.read_text()) == (1, "x = (")
    assert cli("check", "--add-noqa", "--fix").exit_code == 2


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1  # torchlint: ignore", "x = 1"),
        ("x = 1  # noqa: TL301", "x = 1"),
        ("x = 1  # noqa: E501,TL301, W2 too long", "x = 1  # noqa: E501, W2 too long"),
        ("x = 1  # noqa: TL301 saved on the CPU", "x = 1  # saved on the CPU"),
        ("x = 1  # torchlint: ignore[TL301] - saved on the CPU", "x = 1  # saved on the CPU"),
        ("x = 1  # torchlint: ignore[TL3]  # type: ignore", "x = 1  # type: ignore"),
        ("torch.load(p)  # torchlint: ignore[TL101, TL301]", "torch.load(p)  # torchlint: ignore[TL301]"),
        ("# torchlint: ignore-file[TL301]\nx = 1", "x = 1"),
        ("if a:\n    # torchlint: ignore[TL301]\n    x = 1", "if a:\n    x = 1"),
        ("# torchlint: ignore[TL101, TL301]\ntorch.load(p)", "# torchlint: ignore[TL301]\ntorch.load(p)"),
    ],
)
def test_unused_suppression_is_removed(before, after):
    assert torchlint.fix_source(f"import torch\n{before}\n", select=["TL005"]) == f"import torch\n{after}\n"


@pytest.mark.parametrize(
    "code",
    [
        "torch.load(p)  # torchlint: ignore[TL301]",  # though TL301 isn't selected
        "torch.load(p)\n# torchlint: ignore-file",
        "x = 1  # noqa",
        "# torchlint: ignore[TL301]\ntorch.load(p)",
        "# torchlint: ignore[unused-suppression]\nx = 1  # noqa: TL301",
        "x = 1  # noqa: E501",
        "x = 1  # torchlint: ignore[TL301, unused-suppression]",
    ],
)
def test_suppression_is_not_called_unused(code):
    assert torchlint.check_source(f"import torch\n{code}\n", select=["TL005"]) == []


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--select", "TL3"], 0), (["--extend-select", "TL005"], 1)])
def test_unused_suppressions_are_opt_in(project, cli, options, status):
    project("a.py", "x = 1  # noqa: TL301\n")
    assert cli("check", *options).exit_code == status

import json
import textwrap

import pytest
from samples import LOAD, LOAD_FIXED, notebook

import torchlint

MODEL = "import torch\nmodel = torch.nn.Linear(2, 2)"
RUN = "model(torch.ones(2).cuda())"


def found(*cells):
    findings = torchlint.check_source(notebook(*cells), "a.ipynb")
    return [(f.code, f.cell, f.location.row, f.location.column) for f in findings]


def test_values_flow_between_cells_which_count_from_one():
    (finding,) = torchlint.check_source(notebook("md:# Title", MODEL, "", "x = 1\n" + RUN), "a.ipynb")
    assert (finding.cell, finding.location.row) == (4, 2)
    assert (finding.trace[0].cell, finding.trace[0].location.row) == (2, 2)


@pytest.mark.parametrize(
    "lines",
    [
        "%matplotlib inline",
        "!pip install 'torch \\\n  numpy",
        "files = !ls",
        "a, b = %env X",
        "if True:\n    !ls\n    %cd ..",
        "torch.load?",
        "??torch.load",
        "pip install -q torch",
        "%%time",
        "await start()",
        'text = """\n%d\n!"""',
        "# @title Set up\n%%capture",
        "pip install a\npip install b",
        " import os",
        "x = (1\n% 2\n!= 3)",
    ],
)
def test_ipython_syntax(lines):
    assert found(f"{lines}\n{LOAD}") == [("TL301", 1, lines.count("\n") + 3, 23)]


def test_cell_in_another_language_is_skipped():
    assert found("%%bash\nfor f in *; do echo $f; done", "%%writefile a.py\n" + LOAD, "%sql\nSELECT * FROM a") == []


def test_timed_statement_runs():
    assert found(MODEL, "%time model.cuda()", RUN) == []
    assert found("import torch", "%time x = torch.load(p)") == [("TL301", 2, 1, 11)]


def test_cell_that_is_pasted_from_a_prompt():
    assert found(">>> import torch\n>>> if p:\n...     torch.load(p)") == [("TL301", 1, 3, 9)]


def test_cell_that_is_indented_as_a_whole():
    assert found("  import torch\n  torch.load(p)") == [("TL301", 1, 2, 3)]


def test_broken_cell_costs_only_what_it_might_have_changed():
    assert found(MODEL, "x = 1\nmodel.cuda(", RUN, "torch.load(p)") == [("TL001", 2, 2, 12), ("TL301", 4, 1, 1)]


def test_run_magic_may_change_anything():
    assert found(MODEL, "%run -i setup.py", RUN) == []


def test_unseen_code_runs_where_it_stands():
    assert found(f"{MODEL}\nrun -i move.py", RUN) == []
    assert found(MODEL, "%%memit\nmodel.cuda()", RUN) == []
    assert [code for code, *_ in found(f"%run setup.py\n{MODEL}", "%%bash\nls", RUN)] == [found(MODEL, RUN)[0][0]]


@pytest.mark.parametrize(("language", "codes"), [("sql", []), ("python", ["TL001"])])
def test_cell_whose_language_vs_code_names(language, codes):
    data = json.loads(notebook("SELECT * FROM runs"))
    data["cells"][0]["metadata"] = {"vscode": {"languageId": language}}
    assert [finding.code for finding in torchlint.check_source(json.dumps(data), "a.ipynb")] == codes


def test_fix_in_a_cell_that_is_indented_as_a_whole():
    before, after = (notebook("%%time\n" + textwrap.indent(code, "  ")) for code in (LOAD, LOAD_FIXED))
    assert torchlint.fix_source(before, "a.ipynb") == after


def test_another_kernel_is_passed_over():
    data = json.loads(notebook("library(torch) %>% f")) | {"metadata": {"kernelspec": {"language": "R"}}}
    assert torchlint.check_source(json.dumps(data), "a.ipynb") == []


@pytest.mark.parametrize(
    "save",
    [
        lambda *cells: notebook(*cells) + "\n",
        lambda *cells: notebook(*cells, ensure_ascii=False, indent=2).replace("\n", "\r\n"),
        lambda *cells: "\ufeff" + notebook(*cells, indent=None, separators=(",", ":")),
        lambda *cells: notebook(*cells).replace("<", "\\u003c"),
        lambda *cells: json.dumps({"cells": [{"source": cell, "cell_type": "code"} for cell in cells]}),
        lambda *cells: notebook(*(cell.replace("\n", "\r\n") for cell in cells)),
    ],
)
def test_fix_changes_only_the_cells_source(project, cli, save):
    head, other = "%matplotlib inline\nx = 1 < 2  # é\n", "y = 'source' < '\"]}'"
    file = project("a.ipynb", save(other, head + LOAD, other))
    assert cli("check", "--fix").exit_code == 0
    assert file.read_bytes() == save(other, head + LOAD_FIXED, other).encode()


def test_fix_adds_its_import_to_its_own_cell():
    before = notebook("import argparse", "parser.add_argument('--local_rank', type=int)")
    cells = json.loads(torchlint.fix_source(before, "a.ipynb", unsafe=True))["cells"]
    assert (cells[0]["source"], cells[1]["source"][0]) == (["import argparse"], "import os\n")


def test_hoisting_stays_within_a_cell():
    optimizer = "optimizer = torch.optim.Adam(model.parameters())"
    (finding,) = torchlint.check_source(notebook(MODEL, optimizer, "model.cuda()"), "a.ipynb")
    assert (finding.code, finding.fix) == ("TL401", None)
    fixed = torchlint.fix_source(notebook(MODEL, f"{optimizer}\nmodel.cuda()"), "a.ipynb")
    assert fixed == notebook(MODEL, f"model.cuda()\n{optimizer}")


def test_diff_is_by_cell(project, cli):
    project("a.ipynb", notebook("md:text", LOAD))
    assert cli("check", "--diff").stdout.startswith("--- a.ipynb:cell 2\n+++ a.ipynb:cell 2\n")


def test_extension_in_capitals(project):
    project("A.IPYNB", notebook(LOAD))
    assert [finding.cell for finding in torchlint.check(".")] == [1]


def test_a_magic_sets_a_variable_of_the_environment_and_a_string_does_not():
    use = 'import os, torch\ntorch.device(os.environ.get("DEVICE"))'
    assert found("%env DEVICE=cpu", use) == []
    assert [code for code, *_ in found("print('%env DEVICE=cpu')", use)] == ["TL101"]

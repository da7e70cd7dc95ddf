"""Holds the reader of cells against IPython's own transformer."""

import ast
import itertools
import textwrap
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from samples import notebook
from traitlets.config import Config

from torchlint.source.magics import mask_magics
from torchlint.source.opening import open_document
from torchlint.source.parsing import parse

STATEMENTS = [
    *("seen()", "x = seen(1\n% 2\n!= 3)", "x = 1 != seen()  # why?", "x = '!ls?'", "x %= seen()", "await seen()"),
    *('x = """\n%d\n!\nwhat?\n""" % seen()', "def f():\n    '''\n    >>> f(\n    '''\n    ...\n    seen()"),
    *("run = seen()", "run, time = seen()", "time += seen()", "env (seen())", "load: int = seen()", "ls or seen()"),
    *("!ls", "!", "!!ls", "!echo it's (", "!a \\\n  b", "! pip install 'a>=1' # c", '!python -c "print(1)"'),
    *("%ls", "%cd ..", "%env A=1", "% matplotlib inline", "%config A.b = 'c'", "%timeit -n 1 f()", "%time !ls"),
    *("%time x = !ls", "%time for i in x: pass", "%time try: pass", "%time --no-raise-error f()", "%time pip list"),
    *("x = !ls", "x=!ls", "d['a'] = !ls", "d[seen(k=1)] = !ls", "a.b, *c = %sx ls", "x: list = !ls", "x = %time f()"),
    *("(a,\n b) = !ls", "x = !a \\\n  b", "x = \\\n  !ls", "if x: y = !ls", "é = !echo 'é", "d['='] = % pwd"),
    *("?", "?x", "??x.y", "x?", "x??", "x[0]?", "x[-1].y??", "*.load*?", "%time?", "%%time?", "y = x.z?", "f(1).y?"),
    *("/print 1 2", ",print a b", ";print a b", "/content/drive"),
]
COMMANDS = [
    *("run train.py", "run -i train.py --lr=1", "uv pip install x", "pip install 'a>=1' b==2", "cd ..", "cd /", "cd ~"),
    *("ls -la", "ls *.py", "cd /content", "cd {root}", "env A=1", "time f()", "timeit -n1 f()", "pwd", "mkdir a/b"),
]
PASTED = [
    ">>> if x:\n...     seen()\n...\n>>> y",
    "import os\n>>> seen()",
    "    >>> seen(1,\n    ...   2)",
    ">>>seen()",
    "In [9]: if x:\n   ...:     seen()\n   ...:\nIn [10]: !ls",
    "[ins] In [1]: seen()",
    "In [1]: %%bash\n   ...: if [ x ]",
]
BROKEN = ["x = (", "x y", "x = 1; !ls", "f(!ls)", "a = b = !ls", "x += !ls", "f()?", "python train.py", "run = = 1"]
BROKEN += ["if x:\nseen()", "run.log(1", "env += (1", "x == !ls", "for x in y: !ls", "x = 1\n  y = 2"]
FOREIGN = ["%%bash\nif [ x ]; then", "%%writefile a.py\nunseen()", "%%html\n<a>", "%%!\nls -", "%%script sh -x\n$("]
HEADS = ["", "\n  \n", "%%time\n", "%%capture out --no-stderr\n", "%%capture\n\n%%time\n"]
SETTINGS = ["{}", "before()\n{}\nafter()", "!echo '(\n{}\n%pwd\nafter()"]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    config = Config(HistoryManager={"enabled": False})
    return InteractiveShell(config=config, ipython_dir=str(tmp_path_factory.mktemp("ipython")))


def calls(code):
    return [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)]


def called_by_ipython(shell, cell):
    """The functions that the cell's own Python calls. Raises SyntaxError where IPython would."""
    names = []
    for call in calls(shell.transform_cell(cell)):
        match call:
            case ast.Call(ast.Attribute(_, "run_cell_magic"), [ast.Constant("time" | "capture"), _, body]):
                names += called_by_ipython(shell, body.value)
            case ast.Call(ast.Name("before" | "seen" | "unseen" | "after" as name)):
                names.append(name)
    return sorted(names)


def problems(cell):
    return parse(open_document(Path("a.ipynb"), notebook(cell).encode())).problems


def assert_agrees(shell, cell):
    code = mask_magics(cell)
    assert [len(line) for line in code.split("\n")] == [len(line) for line in cell.split("\n")]
    names = sorted(
        name for call in calls(code) if (name := ast.unparse(call.func)) in ("before", "seen", "unseen", "after")
    )
    assert (cell, names, problems(cell)) == (cell, called_by_ipython(shell, cell), [])


@pytest.fixture
def variables(shell, monkeypatch):
    for name in ("time", "env", "load", "ls"):
        monkeypatch.setitem(shell.user_ns, name, 0)


@pytest.mark.usefixtures("variables")
@pytest.mark.parametrize("statement", STATEMENTS)
def test_statement(shell, statement):
    for head, setting in itertools.product(HEADS, SETTINGS):
        assert_agrees(shell, head + setting.format(statement))
    indented = textwrap.indent(statement, "    ")
    assert_agrees(shell, f"if x:\n{indented}\nafter()")
    assert_agrees(shell, f"%%time\n{indented}\n    after()")


@pytest.mark.parametrize("cell", COMMANDS + FOREIGN + PASTED)
def test_whole_cell(shell, cell):
    for head in HEADS if cell not in PASTED else [""]:
        assert_agrees(shell, head + cell)


def test_every_line_magic_works_without_its_percent_sign(shell):
    names = shell.magics_manager.lsmagic()["line"]
    assert len(names) > 80
    for name in names:
        assert_agrees(shell, f"{name} some thing")


@pytest.mark.usefixtures("variables")
@pytest.mark.parametrize("cell", BROKEN)
def test_what_ipython_rejects_is_a_syntax_error(shell, cell):
    with pytest.raises(SyntaxError):
        called_by_ipython(shell, cell)
    assert [problem.rule for problem in problems(cell)] == ["syntax-error"]

import ast
import signal
import sys
from pathlib import Path

import pytest
from samples import LOAD, places

import torchlint
from torchlint.config.settings import Configuration
from torchlint.engine import files, workers
from torchlint.engine.runs import Run
from torchlint.runtime.candidates import find_candidates
from torchlint.runtime.job import Job
from torchlint.source import tree
from torchlint.source.opening import open_document
from torchlint.source.parsing import parse

PROGRAM = """\
import torch
def build(path):
    model = torch.nn.Linear(2, 2)  # é
    optimizer = torch.optim.Adam(model.parameters())
    model.cuda()
    name = "é"; model.load_state_dict(torch.load(path))
"""
FIXED = """\
import torch
def build(path):
    model = torch.nn.Linear(2, 2)  # é
    model.cuda()
    optimizer = torch.optim.Adam(model.parameters())
    name = "é"; model.load_state_dict(torch.load(path, map_location="cpu"))
"""
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed endings": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "cookie": lambda text: ("# -*- coding: latin-1 -*-\n" + text).encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feed": lambda text: text.replace("def ", "\fdef ").encode(),
    "astral": lambda text: text.replace("é", "😀").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(project, cli, form):
    file = project("a.py", FORMS[form](PROGRAM))
    shift = form == "cookie"
    assert [(f.code, f.location.row - shift) for f in torchlint.check(file)] == [("TL401", 5), ("TL301", 6)]
    assert cli("check", "--fix").exit_code == 0
    assert file.read_bytes() == FORMS[form](FIXED)


def test_a_comment_in_the_declared_encoding_may_come_first(project):
    file = project("a.py", f"# 日本語\n# coding: euc-jp\n{LOAD}".encode("euc-jp"))
    assert [each.code for each in torchlint.check(file)] == ["TL301"]


def test_bytes_that_an_encoding_spells_twice_survive(project, cli):
    head = b"# coding: cp932\n# \x87\x90\n"
    file = project("a.py", head + LOAD.encode())
    cli("check", "--fix")
    assert file.read_bytes().startswith(head + b"import torch\n")
    assert b"map_location" in file.read_bytes()


@pytest.mark.parametrize(
    ("name", "data", "code", "place", "cause"),
    [
        ("a.py", b"x = 1\ny = (\xc3\xa9 +)\n", "TL001", (2, 9), "expected an expression"),
        ("a.py", b"x = 1\nprint 'a'\n", "TL001", (2, 7), "Python 2"),
        ("a.py", b"x.cuda(async=True)\n", "TL001", (1, 8), "non_blocking"),
        ("a.py", b"f(a=1, a=2)\n", "TL001", (1, 8), "keyword argument repeated: a"),
        ("a.py", b"\nreturn 1\n", "TL001", (2, 1), "outside a function"),
        ("a.py", "x =\u00a01\n".encode(), "TL001", (1, 4), "U+00A0 NO-BREAK SPACE"),
        ("a.py", b"x = '\0'\n", "TL001", (1, 6), "NUL"),
        ("a.py", b"x = 1\r\n# caf\xe9\n", "TL002", (2, 6), "byte 0xe9 is not valid UTF-8"),
        ("a.py", "x = 1".encode("utf-16"), "TL002", (1, 1), "save it as UTF-8"),
        ("a.py", b"# coding: klingon\n", "TL002", (1, 1), "klingon"),
        ("a.py", b"# coding: hex\n", "TL002", (1, 1), "hex"),
        ("a.py", b"#" * 2_000_001, "TL004", (1, 1), "2,000,000 characters"),
        ("a.py", b"x = " + b"a + " * 30_000 + b"a", "TL004", (1, 1), "nested too deeply"),
        ("a.py", b"#" * 8_000_100, "TL004", (1, 1), "2,000,000 characters"),
        ("a.py", b"x = " + b"'a' " * 3_500, "TL004", (1, 1), "valid Python, but"),
        ("a.ipynb", b'{\n"cells": [\n<<<<<<< HEAD', "TL003", (3, 1), "not valid JSON"),
        ("a.ipynb", b'{"cells": [{"cell_type": "Code", "source": ""}]}', "TL003", (1, 1), "has the type `Code`"),
        ("a.ipynb", b"", "TL003", (1, 1), "not valid JSON"),
        ("a.ipynb", b"[]", "TL003", (1, 1), "no list of `cells`"),
        ("a.ipynb", b'{"worksheets": []}', "TL003", (1, 1), "format 3"),
        ("a.ipynb", b'{"cells": [{"cell_type": "code", "source": [1]}]}', "TL003", (1, 1), "cell 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_a_finding_and_the_rest_is_checked(project, cli, name, data, code, place, cause):
    file = project(name, data)
    project("b.py", LOAD)
    bad, other = torchlint.check(".")
    assert (bad.code, (bad.location.row, bad.location.column), other.code) == (code, place, "TL301")
    assert cause in bad.message
    for output_format in ("full", "lsp"):
        assert cli("check", "--fix", "--output-format", output_format).exit_code == 1
    assert file.read_bytes() == data


@pytest.mark.parametrize(
    "code",
    [
        "type Pair[T] = tuple[T, T]",
        "def f[T: int = int, *Ts, **P](x: T) -> T: ...",
        'x = f"{"#" + f"{y!r:>{width}}"}"',
        'x = t"{y} #"',
        'x = t"{y!r:>{z}}" Rt"\\d" t"{y=}"',
        "try: pass\nexcept* A, (B, C): pass",
        "try: pass\nexcept* (A, B): pass",
        "try: pass\nexcept A, B: pass",
        "lazy import json",
        "(x): int = 1",
        "if 1:\n    for x in y:\n\t    z = '''\n\tz'''",
        "class A:\n    ((é.b  # (c)\n    )): (int) = '(x): int'",
        "\\\nif x:\n    \\\n  y = '\\\n\\\n'",
        "match x:\n    case {'#': [a, *_]} | P(b=1) if a: pass",
        "x = " + " or ".join(["a"] * 1_000),
        "if a == 0: pass\n" + "".join(f"elif a == {i}: x = {i}\n" for i in range(1, 500)),
    ],
    ids=lambda code: code[:20],
)
def test_new_and_deep_syntax_is_analyzed_and_fixed(code):
    program = f"{code}\n{LOAD}"
    assert [(f.code, f.location.row) for f in torchlint.check_source(program)] == [("TL301", program.count("\n"))]
    assert "map_location" in torchlint.fix_source(program)


@pytest.mark.parametrize("module", ["argparse", "dataclasses", "asyncio.tasks"])
def test_spans_agree_with_pythons_own(module):
    __import__(module)
    path = Path(sys.modules[module].__file__)
    source = parse(open_document(path, path.read_bytes()))
    lines = source.document.text.split("\n")
    ours = {(source.document.locate(n.start), source.document.locate(n.end)) for n in source.module.walk()}
    formatted = {(n.start, n.end) for n in source.module.walk() if isinstance(n, tree.FString)}
    rows_with_fstrings = {row for span in formatted for row in range(*(source.document.locate(at).row for at in span))}
    rows_with_fstrings |= {source.document.locate(end).row for _, end in formatted}
    theirs = {
        (torchlint.Location(n.lineno, n.col_offset + 1), torchlint.Location(n.end_lineno, n.end_col_offset + 1))
        for n in ast.walk(ast.parse(source.document.text))
        if isinstance(n, ast.Call | ast.Assign | ast.Compare | ast.Return | ast.IfExp | ast.Dict | ast.alias)
        and n.lineno not in rows_with_fstrings
        and lines[n.end_lineno - 1].isascii()
    }
    assert len(theirs) > 200
    assert theirs <= ours


def test_store_is_on_self_by_position_and_not_by_spelling():
    code = b"""\
class A:
    def method(me, self):
        me.own = self.other = 1
        def closure(): me.enclosed = 1
        def shadowing(me): me.shadowed = 1
    @staticmethod
    def static(self): self.static = 1
def function(self): self.free = 1
"""
    stores = parse(open_document(Path("a.py"), code)).module.attribute_stores
    assert [name for name, (store,) in stores.items() if store.is_on_self] == ["own", "enclosed"]


@pytest.fixture
def crashing(monkeypatch):
    """Overflows the parser's stack for real. A smaller stack gets there sooner."""
    monkeypatch.setattr(workers, "_STACK_BYTES", 16 * 2**20)
    return "x = " + "[" * 20_000 + "]" * 20_000 + "\n"


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_crash_of_the_parser_costs_one_file(project, cli, crashing, jobs):
    project("a.py", LOAD)
    project("b.py", crashing)
    project("c.py", LOAD)
    for _ in ("cold", "cached"):
        result = cli("check", "--output-format", "json", "--jobs", jobs)
        assert places(result) == [("a.py", 2, "TL301"), ("b.py", 1, "TL004"), ("c.py", 2, "TL301")]
        assert (result.exit_code, "crashes the parser" in result.stdout) == (1, True)


def test_crash_of_the_parser_on_standard_input_loses_nothing(project, cli, crashing):
    result = cli("check", "--fix", "--output-format", "concise", "-", input=crashing)
    assert (result.exit_code, result.stdout) == (1, crashing)
    assert "TL004 the code crashes the parser" in result.stderr


def test_crash_on_an_imported_file_spares_the_importer(project, cli, crashing):
    project("table.py", crashing)
    project("a.py", LOAD + "from table import x\ntorch.device(x)\n")
    result = cli("check", "--output-format", "json", "a.py")
    assert (result.exit_code, places(result)) == (1, [("a.py", 2, "TL301")])
    assert "the imported table.py crashes the parser" in result.stderr


def test_verify_finds_its_fixes_beside_deep_and_crashing_files(project, crashing):
    project("table.py", crashing)
    chain = "if a == 0: pass\n" + "".join(f"elif a == {i}: pass\n" for i in range(1, 500))
    script = project("a.py", LOAD + "import table\n" + chain)
    candidates = find_candidates(Job(sys.executable, script=script), Run(Configuration()))
    assert b"map_location" in candidates.data(script, [0])


def test_killed_worker_is_an_error_for_its_file_and_is_not_cached(project, cli, monkeypatch):
    project("a.py", "")
    project("b.py", LOAD)
    judge = files.judge
    with monkeypatch.context() as patched:
        dying = lambda source, *rest: judge(source, *rest) if source.module.body else signal.raise_signal(9)  # noqa: E731
        patched.setattr(files, "judge", dying)
        result = cli("check", "--output-format", "json")
    assert (result.exit_code, places(result)) == (2, [("b.py", 2, "TL301")])
    assert result.stderr.startswith("error: a.py: the analysis was killed")
    assert cli("check").exit_code == 1

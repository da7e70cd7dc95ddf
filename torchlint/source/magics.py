"""Turns an IPython cell into Python of the same length, so that every offset stays valid.

A magic, a shell line or a request for help becomes `_`. A prompt, or the indentation of a whole cell, becomes white
space that ends in a form feed, after which Python counts indentation afresh.
"""

from __future__ import annotations

import ast
import re
import warnings
from typing import NamedTuple

# The body of these cell magics is a cell again, which runs in the notebook's namespace.
_PYTHON_BODIED = frozenset("time timeit capture prun debug wandb".split())
# The body of these leaves that namespace alone. Of any other nothing is known.
_FOREIGN_BODIED = frozenset(
    "! HTML SVG bash cmd file html javascript js latex markdown md perl powershell pypy python python2 python3 ruby "
    "scala script sh shell sql svg sx system writefile".split()
)
# IPython's and ipykernel's line magics and aliases, and common extensions'. They work without their `%`.
_LINE_MAGICS = frozenset(
    "aimport alias alias_magic autoawait autocall automagic autoreload autosave bookmark cat cd clear cls code_wrap "
    "colors conda config connect_info copy cp ddir debug dhist dirs doctest_mode echo ed edit env gui hist history "
    "killbgscripts ldir less lf lk ll load load_ext loadpy logoff logon logstart logstate logstop ls lsmagic lx macro "
    "magic mamba man matplotlib micromamba mkdir more mv notebook page pastebin pdb pdef pdoc pfile pinfo pinfo2 pip "
    "popd pprint precision prun psearch psource pushd pwd pycat pylab qtconsole quickref recall rehashx reload_ext ren "
    "rep rerun reset reset_selective rm rmdir run save sc set_env store sx system tb tensorboard time timeit unalias "
    "unload_ext uv who who_ls whos xdel xmode".split()
)
_RUNS_OTHER_CODE = re.compile(r"%?(?:run|load|loadpy|store|rerun|time|prun)[ \t]")

# Databricks starts a cell in another language with a single `%`.
_CELL_MAGIC = re.compile(r"[ \t]*(?:%%|%(?=(?:sql|md|sh|scala|r)[ \t]*\n))(?P<name>\w+\b(?!\?)|!)[^\n]*")
_TIMED = re.compile(r"%time(?=[ \t])")
_FIRST_PROMPT = re.compile(r"[ \t]*(?:>>>|(?:\[(?:nav|ins)\] )?In \[[\d ]*\]:(?= |$))", re.MULTILINE)
_PROMPT = re.compile(rf"^(?:{_FIRST_PROMPT.pattern}|[ \t]*\.{{3,}}:|[ \t]*\.\.\.(?=\s|$)) ?", re.MULTILINE)
_ESCAPE = re.compile(r"[%!?,;/]")
_ASKS_FOR_HELP = re.compile(r"[\w*\]]\?\??[ \t]*\Z")
_CAPTURE = re.compile(r"(?:[ \t]|\\\n)*(?=!|%[ \t]*[^\W\d])")
_COMMAND = re.compile(r"(?P<name>\w+)(?:[ \t]+(?![\s,(:]|[-+*/|&]?=)(?P<option>[-/]\S)?|\Z)")
_MAGIC_LINE = re.compile(r"(?:\\\n|[^\n])*")
_INDENT = re.compile(r"[ \t\f]*")
_TOKEN = re.compile(
    r"""\#[^\n]* | \\\n | [][(){}\n] | [-+*/%&|^@<>!:=]?=
    | \"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?''' | "(?:\\.|[^\\"\n])*" | '(?:\\.|[^\\'\n])*'""",
    re.VERBOSE | re.DOTALL,
)


class MaskedCell(NamedTuple):
    code: str
    unseen: list[int]  # the offsets at which code runs that isn't in `code`, and may change any variable


class _Line(NamedTuple):
    """A logical line, as Python would read it."""

    end: int
    code_end: int  # before its comment
    value: int | None  # after the first `=` outside brackets


def mask_magics(cell: str) -> str:
    return mask_cell(cell).code


def mask_cell(cell: str) -> MaskedCell:
    pieces: list[str] = []
    unseen: list[int] = []
    at, margin, has_prompts = 0, None, False
    while at < len(cell):
        if not has_prompts and _FIRST_PROMPT.match(cell, at):
            cell, has_prompts = cell[:at] + _PROMPT.sub(lambda prompt: _margin(prompt[0]), cell[at:]), True
        code = _end_of(_INDENT, cell, at)
        indent = cell[at:code]
        if cell[code : code + 1] in "#\n":
            text = cell[code : _line_at(cell, code).end]
        elif margin is None and (magic := _CELL_MAGIC.match(cell, code)):
            if magic["name"] not in _PYTHON_BODIED:
                return MaskedCell(_blank(cell), [] if magic["name"] in _FOREIGN_BODIED else [code])
            text = _blank(magic[0])
        else:
            margin = indent if margin is None else margin
            indent = _margin(margin) + indent[len(margin) :] if indent.startswith(margin) else indent
            text = _statement(cell, code, is_alone=not pieces)
            unseen += [code] if text[0] == "_" and _RUNS_OTHER_CODE.match(cell, code) else []
        end = code + len(text)
        pieces += [indent, text, cell[end : end + 1]]
        at = end + 1
    return MaskedCell("".join(pieces), unseen)


def _statement(cell: str, start: int, is_alone: bool = False) -> str:
    """What stands for the statement at `start`, up to its line break."""
    if timed := _TIMED.match(cell, start):
        code = _end_of(_INDENT, cell, timed.end())
        text = "pass;" + cell[timed.end() : code] + _python_or_magic(cell, code)
        if _is_python(text):
            return text
    return _python_or_magic(cell, start, is_alone)


def _python_or_magic(cell: str, start: int, is_alone: bool = False) -> str:
    if _ESCAPE.match(cell, start):
        return _masked(cell, start)
    line = _line_at(cell, start)
    if _is_a_bare_magic(cell[start : line.end].rstrip(), is_alone and not cell[line.end :].strip()):
        return _masked(cell, start)
    if line.value and (capture := _CAPTURE.match(cell, line.value)):
        return cell[start : capture.end()] + _masked(cell, capture.end())
    if _ASKS_FOR_HELP.search(cell, start, line.code_end):
        return "_" + _blank(cell[start + 1 : line.end])
    return cell[start : line.end]


def _is_a_bare_magic(line: str, is_the_cell: bool) -> bool:
    """A variable of that name comes first, so what reads as Python is Python, but for `ls -l`, `cd /x` and `pwd`."""
    command = _COMMAND.match(line)
    if not command or command["name"] not in _LINE_MAGICS:
        return False
    return is_the_cell if line == command["name"] else bool(command["option"]) or not _is_python(line)


def _is_python(code: str) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _line_at(cell: str, at: int) -> _Line:
    depth, value, comment = 0, None, range(0)
    end = len(cell)
    for token in _TOKEN.finditer(cell, at):
        if token[0] == "\n" and depth <= 0:
            end = token.start()
            break
        if token[0] == "=" and depth <= 0 and value is None:
            value = token.end()
        elif token[0][0] == "#":
            comment = range(*token.span())
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return _Line(end, comment.start if comment.stop == end else end, value)


def _masked(cell: str, start: int) -> str:
    return "_" + _blank(cell[start + 1 : _end_of(_MAGIC_LINE, cell, start)])


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _margin(text: str) -> str:
    return "\f".rjust(len(text)) if text else ""

"""Turns an IPython cell into Python of the same length, so that every offset stays valid."""

import re

# The body of these cell magics is Python that runs in the notebook's namespace.
_PYTHON_BODIED = re.compile(r"\s*%%(time|timeit|capture|prun|debug|wandb)\b")
_CELL_MAGIC = re.compile(r"(\s*#[^\n]*\n)*\s*%%")
_RUNS_OTHER_CODE = re.compile(r"^\s*%(run|load|store)\s", re.MULTILINE)
_TIMED_STATEMENT = re.compile(r"%time(?=[ \t]+(?!for\b|while\b|with\b|if\b)[A-Za-z_])")
_PROMPT = re.compile(r"^(>>>|\.\.\.)( |$)", re.MULTILINE)
_ESCAPE = re.compile(r"[%!?]|[\w.*]+\?\??[ \t]*$", re.MULTILINE)
_CAPTURE = re.compile(r"[\w.,()\[\]* \t]+=[ \t]*(?=!|%[A-Za-z])")
_AUTOMAGIC = re.compile(
    r"(pip|conda|cd|ls|ll|cat|cp|mv|rm|mkdir|rmdir|pwd|env|matplotlib|load_ext|autoreload|history)"
    r"[ \t]+(?!(if|in|is|and|or|not|for)\b)([\w.~'\"$]|[-/]\S)"
)
_MAGIC_LINE = re.compile(r"(?:\\\n|[^\n])*")
_INDENT = re.compile(r"[ \t\f]*")
_TOKEN = re.compile(
    r"""\#[^\n]* | \\\n | [][(){}\n]
    | \"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?''' | "(?:\\.|[^\\"\n])*" | '(?:\\.|[^\\'\n])*'""",
    re.VERBOSE | re.DOTALL,
)


def runs_unseen_code(cell: str) -> bool:
    return bool(_RUNS_OTHER_CODE.search(cell))


def mask_magics(cell: str) -> str:
    if _CELL_MAGIC.match(cell) and not _PYTHON_BODIED.match(cell):
        return _blank(cell)
    if _PROMPT.match(cell.lstrip()):
        cell = _PROMPT.sub(lambda prompt: _blank(prompt[0]), cell)
    pieces, at = [], 0
    while at < len(cell):
        code = _end_of(_INDENT, cell, at)
        capture = _CAPTURE.match(cell, code)
        if timed := _TIMED_STATEMENT.match(cell, code):
            end = _logical_line_end(cell, code)
            pieces += [cell[at:code], "pass;", cell[timed.end() : end]]
        elif capture or _ESCAPE.match(cell, code) or _AUTOMAGIC.match(cell, code):
            magic = capture.end() if capture else code
            end = _end_of(_MAGIC_LINE, cell, magic)
            pieces += [cell[at:magic], "_", _blank(cell[magic + 1 : end])]
        else:
            end = _logical_line_end(cell, code)
            pieces.append(cell[at:end])
        pieces.append(cell[end : end + 1])
        at = end + 1
    return "".join(pieces)


def _end_of(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)


def _logical_line_end(cell: str, at: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(cell, at):
        if token[0] == "\n" and depth <= 0:
            return token.start()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return len(cell)

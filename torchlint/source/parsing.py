"""Parses a document cell by cell. libcst is imported late, since a run answered from the cache never needs it."""

from __future__ import annotations

import ast
import re
import unicodedata
import warnings
from bisect import insort
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from torchlint.source import tree
from torchlint.source.document import Cell, Document, Location, Problem, SourceError
from torchlint.source.magics import MaskedCell, mask_cell, mask_magics
from torchlint.source.opening import MAX_SOURCE_CHARACTERS, TOO_LONG
from torchlint.source.respelling import respelled

if TYPE_CHECKING:
    import libcst as cst

    from torchlint.source.lower_statements import Lowering

P = ParamSpec("P")
T = TypeVar("T")

TOO_DEEP = Problem("too-complex", "the code is nested too deeply to analyze")

_UNANSWERED = object()
_PYTHON_2 = re.compile(r"\s*(?:.*:\s*)?(print|exec)\s+[^\s(=]|.*(`[^`]+`|<>|\bur['\"]|\b\d+L\b)|\s*raise \w+\s*,")


@dataclass(eq=False)
class Source:
    """A parsed document. A cell that doesn't parse is an `Unreadable` statement and an entry in `problems`."""

    document: Document
    module: tree.Module
    problems: list[Problem]

    @property
    def path(self) -> Path:
        return self.document.path

    def text(self, node: tree.Node) -> str:
        return self.document.text[node.start : node.end]

    @cached_property
    def parents(self) -> dict[tree.Node, tree.Node]:
        inner = (each for each in self.module.walk() if type(each) is not tree.Name and type(each) is not tree.Constant)
        return {child: node for node in inner for child in node.children()}

    @cached_property
    def answers(self) -> dict[object, Any]:
        """What the functions under `per_source` have returned."""
        return {}

    def ancestors(self, node: tree.Node) -> list[tree.Node]:
        """The node itself, then all that enclose it, outwards."""
        chain = [node]
        while parent := self.parents.get(chain[-1]):
            chain.append(parent)
        return chain

    def statement(self, node: tree.Node) -> tree.Stmt:
        """The innermost statement that is written as one: a lambda's body doesn't count."""
        chain = self.ancestors(node)
        outermost_lambda = max((i for i, each in enumerate(chain) if isinstance(each, tree.Lambda)), default=0)
        return next(each for each in chain[outermost_lambda:] if isinstance(each, tree.Stmt))

    def block(self, statement: tree.Stmt) -> list[tree.Stmt]:
        parent = self.parents[statement]
        blocks = (getattr(parent, name, []) for name in ("body", "orelse", "finalbody"))
        return next(block for block in blocks if block and block[0].start <= statement.start <= block[-1].start)

    def scope(self, node: tree.Node) -> tree.Node:
        while not isinstance(node := self.parents[node], tree.Namespace):
            pass
        return node


def per_source(function: Callable[Concatenate[Source, P], T]) -> Callable[Concatenate[Source, P], T]:
    """Answers a question about a file's syntax once. If each finding searched the file, the work would be quadratic.

    The arguments must be hashable, and callers must not change the answer.
    """

    @wraps(function)
    def remembering(source: Source, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        key = (function, arguments, *keywords.items()) if keywords else (function, arguments)
        answer: T = source.answers.get(key, _UNANSWERED)
        if answer is _UNANSWERED:
            answer = source.answers[key] = function(source, *arguments, **keywords)
        return answer

    return remembering


def parse(document: Document) -> Source:
    from torchlint.source.lower_statements import Lowering

    if len(document.text) > MAX_SOURCE_CHARACTERS:
        raise SourceError(TOO_LONG)
    texts = (document.text[cell.start : cell.end] for cell in document.cells)
    masked = [mask_cell(text) if document.is_notebook else MaskedCell(text, []) for text in texts]
    lowering = Lowering("".join(each.code + "\n" * document.is_notebook for each in masked))
    problems = []
    for cell, (_, unseen) in zip(document.cells, masked, strict=True):
        try:
            statements = _lower_cell(lowering, document, cell)
        except SourceError as error:
            problems.append(error.problem)
            statements, unseen = [], [0]
        for offset in unseen:
            insort(statements, _unreadable(cell.start + offset), key=lambda statement: statement.start)
        lowering.module.body += statements
    return Source(document, lowering.module, problems)


def compiles(document: Document, number: int | None) -> bool:
    """Whether this interpreter accepts the cell or script. libcst accepts more than Python does."""
    code = document.source(number)
    if document.is_notebook:
        code = mask_magics(code)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(code, "<fixed>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _unreadable(offset: int) -> tree.Stmt:
    statement = tree.Unreadable()
    statement.start = statement.end = offset
    return statement


def _lower_cell(lowering: Lowering, document: Document, cell: Cell) -> list[tree.Stmt]:
    import libcst as cst

    from torchlint.source.lower_expressions import InvalidSyntax

    def syntax_error(message: str, location: Location) -> SourceError:
        return SourceError(Problem("syntax-error", message, location, cell.number))

    scanner = lowering.scanner
    code = scanner.code[cell.start : cell.end]
    if "\0" in code:
        raise syntax_error("the source holds a NUL byte", document.locate(cell.start + code.index("\0")))
    try:
        body = _parse_module(code)
    except cst.ParserSyntaxError as error:
        if compiles(document, cell.number):
            reason = f"this is valid Python, but the parser can't read it: {_explain(error.message, '')}"
            raise SourceError(Problem("too-complex", reason, cell=cell.number)) from error
        lines = code.split("\n")
        row = min(max(error.raw_line, 1), len(lines))
        location = Location(row, min(error.raw_column, len(lines[row - 1])) + 1)
        raise syntax_error(_explain(error.message, lines[row - 1]), location) from error
    except cst.CSTValidationError as error:
        raise syntax_error(_explain(str(error), ""), Location(1, 1)) from error
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # it can't be imported; the parser had no memory for its stack
            raise SourceError(TOO_DEEP) from error
        raise
    scanner.position = max(scanner.position, cell.start)
    lowering.leave_all_scopes()
    try:
        statements = lowering.statements(body)
    except InvalidSyntax as error:
        raise syntax_error(str(error), document.locate(error.offset)) from error
    scanner.next_token()
    return statements


def _parse_module(code: str) -> list[cst.CSTNode]:
    import libcst as cst

    try:
        return list(cst.parse_module(code).body)
    except cst.ParserSyntaxError:
        if (plainer := respelled(code)) == code:
            raise
    return list(cst.parse_module(plainer).body)


def _explain(message: str, line: str) -> str:
    if _PYTHON_2.match(line):
        return "this is Python 2 syntax; convert the file to Python 3"
    if re.search(r"\basync\s*=", line):
        return "`async` is a keyword since Python 3.7; torch calls that argument `non_blocking`"
    reason = re.sub(r"^\w+ error: | at byte range \d+\.\.\d+$", "", message.strip().partition("\n")[0])
    if reason.startswith("Got unexpected token") and not (character := reason[-1]).isascii():
        return f"Python doesn't allow U+{ord(character):04X} {unicodedata.name(character, '')} here".replace("  ", " ")
    return reason[:1].lower() + reason[1:]

"""setup.cfg, and setup.py, which is read and never run."""

from __future__ import annotations

import ast
import configparser
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

from torchlint.config.pins.entries import Entry, Include, MalformedFile, alternatives, in_group
from torchlint.config.pins.requirements import logical_lines
from torchlint.config.pins.specs import read_requirements

_REQUIREMENT = re.compile(r"\s*[\w.-]+(?:\[.*\])?\s*(?:[<>=~!@;(]|$)")
_FILE_NAME = re.compile(r"[\w./-]+\.(?:txt|in)")


def read_setup_cfg(text: str) -> Iterator[Entry]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise MalformedFile("it is not a valid configuration file") from error
    for key in ("install_requires", "install-requires"):
        yield from _listed(parser.get("options", key, fallback=""))
    for extra, value in parser.items("options.extras_require") if "options.extras_require" in parser else ():
        yield from in_group(_listed(value), extra, is_extra=True)


def _listed(value: str) -> Iterator[Entry]:
    if value.startswith("file:"):
        return (Include(name.strip()) for name in value.removeprefix("file:").split(","))
    # On a single line, a semicolon separates two requirements, and doesn't start a marker.
    return read_requirements(line for _, line in logical_lines(value if "\n" in value else value.replace(";", "\n")))


def read_setup_py(text: str) -> Iterator[Entry]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            script = _SetupScript(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise MalformedFile("it is not valid Python") from error
    yield from script.entries("install_requires")
    yield from _optional(script.entries("extras_require"))


def _optional(entries: Iterable[Entry]) -> Iterator[Entry]:
    return (replace(entry, is_extra=True) for entry in alternatives(entries))


class _SetupScript:
    """Follows a setting back to the strings that it can be made of. Variables of one name are taken together."""

    def __init__(self, module: ast.Module) -> None:
        self._assigned: dict[str, list[ast.expr]] = {}
        self._added: dict[str, list[ast.expr]] = {}
        self._settings: list[tuple[str | None, ast.expr]] = []
        self._conditional: set[ast.AST] = set()
        for node in ast.walk(module):
            if node in self._conditional or (isinstance(node, ast.If | ast.Try | ast.Match) and not _is_main(node)):
                self._conditional.update(ast.iter_child_nodes(node))
            self._record(node)

    def _record(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._bind(target, value)
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value):
                self._bind(target, value)
            case ast.withitem(value, ast.expr() as target) | ast.comprehension(target, value):
                self._bind(target, value)
            case ast.AugAssign(ast.Name(name), _, value):
                self._added.setdefault(name, []).append(value)
            case ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "insert" | "update"), [*_, value]):
                self._added.setdefault(name, []).append(value)
            case ast.FunctionDef(name):
                results = (each.value for each in ast.walk(node) if isinstance(each, ast.Return | ast.Yield))
                self._assigned.setdefault(name, []).extend(filter(None, results))
            case ast.keyword(keyword, value):
                self._settings.append((keyword, value))
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                self._settings += [(str(key.value), each) for key, each in pairs if isinstance(key, ast.Constant)]

    def _bind(self, target: ast.expr, value: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self._assigned.setdefault(name, []).append(value)
            case ast.Subscript(ast.Name(name), key):
                self._assigned.setdefault(name, []).append(value)
                self._settings += [(str(key.value), value)] if isinstance(key, ast.Constant) else []

    def entries(self, setting: str) -> Iterator[Entry]:
        values = [value for name, value in self._settings if name == setting]
        for value in values:
            yield from self._entries(value, len(values) == 1, set())

    def _entries(self, node: ast.AST, is_certain: bool, seen: set[str]) -> Iterator[Entry]:
        is_certain = is_certain and node not in self._conditional
        if (text := self._text(node)) is not None:
            lines = [line for _, line in logical_lines(text)]
            entries: list[Entry] = [*read_requirements(filter(_REQUIREMENT.match, lines))]
            entries += [Include(name, is_certain=False) for name in filter(_FILE_NAME.fullmatch, lines)]
            located = (replace(entry, row=getattr(node, "lineno", None)) for entry in entries)
            yield from located if is_certain else _optional(located)
            return
        parts: list[ast.AST] = list(ast.iter_child_nodes(node))
        match node:
            case ast.Name(name) if name not in seen:
                seen.add(name)
                parts = [*self._assigned.get(name, ()), *self._added.get(name, ())]
                is_certain = is_certain and len(self._assigned.get(name, ())) == 1
            case ast.IfExp(_, first, second):
                parts, is_certain = [first, second], False
            case ast.Dict(_, values):
                parts, is_certain = [*values], False
            case ast.Subscript(value):
                parts, is_certain = [value], False
            case ast.ListComp(item) | ast.GeneratorExp(item):
                parts, is_certain = [item], False
            case ast.Call(_, arguments) if arguments:
                # A function that is given a package's name most likely looks its requirement up.
                parts, is_certain = [each for each in parts if not (self._text(each) or "").isidentifier()], False
        for part in parts:
            yield from self._entries(part, is_certain, seen)

    def _text(self, node: ast.AST) -> str | None:
        """A string that is built from parts. One whose value isn't known stands in braces."""
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.JoinedStr(parts):
                return "".join(map(self._part, parts))
            case ast.BinOp(left, ast.Add(), right) if (start := self._text(left)) is not None:
                return start + self._part(right)
            case ast.BinOp(ast.Constant(str(template)), ast.Mod(), value):
                return template.replace("%s", self._part(value))
            case ast.Call(ast.Attribute(ast.Constant(str(template)), "format"), [value]):
                return template.replace("{}", self._part(value))
        return None

    def _part(self, node: ast.expr) -> str:
        node = node.value if isinstance(node, ast.FormattedValue) else node
        match self._assigned.get(node.id) if isinstance(node, ast.Name) else [node]:
            case [ast.Constant(value)]:
                return str(value)
        return f"{{{ast.unparse(node)}}}"


def _is_main(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and isinstance(node.test, ast.Compare) and ast.unparse(node.test.left) == "__name__"

"""The folders that a module adds to `sys.path`."""

from __future__ import annotations

import os
from pathlib import Path

from torchlint.source import tree
from torchlint.source.parsing import Source, per_source

_SAME_PATH = frozenset(["abspath", "realpath", "normpath", "fspath", "str", "Path", "PurePath", "join", "joinpath"])
_SAME_RECEIVER = frozenset(["resolve", "absolute", "as_posix", "joinpath"])


@per_source
def search_path_edits(source: Source) -> list[Path]:
    """A relative entry is read from the file's folder, which is where scripts and notebooks are usually started."""
    if "sys.path" not in source.document.text and "path.append" not in source.document.text:
        return []
    names = {"__file__": str(source.path)}
    folders = []
    for node in sorted(source.module.walk(), key=lambda node: node.start):
        match node:
            case tree.Assign([tree.Name(name)], _, tree.Expr() as value) if path := _evaluate(value, names):
                names[name] = path
            case tree.Call(tree.Attribute(tree.Attribute(_, "path"), "append" | "insert"), [*_, last]) if (
                path := _evaluate(last.value, names)
            ):
                folders.append(Path(os.path.normpath(source.path.parent / path)))
    return folders


def _evaluate(node: tree.Expr, names: dict[str, str]) -> str | None:
    match node:
        case tree.Constant(str(text)):
            return text
        case tree.Name(name):
            return names.get(name)
        case tree.Attribute(_, "pardir"):
            return ".."
        case tree.Attribute(value, "parent"):
            return _ancestor(_evaluate(value, names), 1)
        case tree.Subscript(tree.Attribute(value, "parents"), tree.Constant(int(index))):
            return _ancestor(_evaluate(value, names), index + 1)
        case tree.Binary(left, "/" | "+" as operator, right):
            return _join([left, right], "/" if operator == "/" else "", names)
        case tree.Call(tree.Attribute(receiver, name), arguments) if name in _SAME_RECEIVER:
            return _join([receiver, *(each.value for each in arguments)], "/", names)
        case tree.Call(tree.Name(name) | tree.Attribute(_, name), arguments):
            if name in ("getcwd", "cwd"):
                return "."
            path = _join([each.value for each in arguments], "/", names)
            return _ancestor(path, 1) if name == "dirname" else path if name in _SAME_PATH else None
    return None


def _join(nodes: list[tree.Expr], separator: str, names: dict[str, str]) -> str | None:
    parts = [part for node in nodes if (part := _evaluate(node, names)) is not None]
    text = separator.join(parts)
    return text if len(parts) == len(nodes) and len(text) < 1000 else None


def _ancestor(path: str | None, levels: int) -> str | None:
    return path and os.path.normpath(path + "/.." * min(levels, 50))

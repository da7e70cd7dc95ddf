"""Runs a script, a module or a notebook as `__main__`, with the plan's sources in place of the files on disk."""

from __future__ import annotations

import ast
import asyncio
import builtins
import inspect
import linecache
import os
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from .patching import wrap
from .protocol import Plan

_MARK = "__torchlint_reached__"


def run(plan: Plan, reached: set[str]) -> None:
    setattr(builtins, _MARK, reached.add)

    def get_code(original: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
        pieces = plan.sources.get(os.path.realpath(loader.path))
        return _compile(pieces[0], loader.path) if pieces else original(loader, name)

    if plan.sources:
        wrap(SourceFileLoader, "get_code", get_code)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    if plan.module:
        sys.argv = [plan.module, *plan.arguments]
        sys.path.insert(0, os.getcwd())
        runpy.run_module(plan.module, run_name="__main__", alter_sys=True)
        return
    assert plan.script is not None
    path = os.path.abspath(plan.script)
    sys.argv = [plan.script, *plan.arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    if path.lower().endswith(".ipynb"):
        _run_notebook(path, plan.sources[os.path.realpath(path)], vars(main))
    else:
        main.__file__ = path
        pieces = plan.sources.get(os.path.realpath(path))
        with open(path, "rb") as file:
            code = _compile(pieces[0], path) if pieces else compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, vars(main))


def _run_notebook(path: str, cells: list[dict[str, Any]], names: dict[str, Any]) -> None:
    os.chdir(os.path.dirname(path))  # as Jupyter does
    names.update({"_": None, "display": print})  # `_` stands where a magic or a shell line was
    for cell in cells:
        code = _compile(cell, cell["name"], ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        result = eval(code, names)
        if code.co_flags & inspect.CO_COROUTINE:
            asyncio.run(result)


def _compile(piece: dict[str, Any], filename: str, flags: int = 0) -> CodeType:
    text = piece["text"]
    linecache.cache[filename] = (len(text), None, [line + "\n" for line in text.split("\n")], filename)
    module = compile(text, filename, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
    for name, row in piece["marks"].items():
        _mark(module, name, row)
    code: CodeType = compile(ast.fix_missing_locations(module), filename, "exec", flags, dont_inherit=True)
    return code


def _mark(module: ast.AST, name: str, row: int) -> None:
    """Puts a call before the innermost statement on a row. Tracing lines would slow the whole program."""
    innermost = None
    for node in ast.walk(module):
        for block in (getattr(node, field, None) for field in ("body", "orelse", "finalbody")):
            for statement in block if isinstance(block, list) else ():
                if statement.lineno <= row <= (statement.end_lineno or 0):
                    innermost = block, statement
    if innermost:
        block, statement = innermost
        call = ast.Expr(ast.Call(ast.Name(_MARK, ast.Load()), [ast.Constant(name)], []))
        assert block is not None
        block.insert(block.index(statement), ast.copy_location(call, statement))

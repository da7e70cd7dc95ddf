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

from . import frames
from .patching import wrap
from .protocol import Plan
from .short import Probes


def run(plan: Plan, probes: Probes) -> None:
    replaced_names = set(map(os.path.basename, plan.sources))  # resolving every library's path is slow

    def get_code(original: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
        is_replaced = os.path.basename(loader.path) in replaced_names and os.path.realpath(loader.path) in plan.sources
        if is_replaced or ((plan.steps or plan.sources) and frames.is_users(loader.path)):
            return _compile_file(loader.path, plan, probes)
        return original(loader, name)

    if plan.sources or plan.steps:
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
        _run_notebook(path, plan.sources[os.path.realpath(path)], vars(main), probes)
    else:
        main.__file__ = path
        exec(_compile_file(path, plan, probes), vars(main))


def _run_notebook(path: str, cells: list[dict[str, Any]], names: dict[str, Any], probes: Probes) -> None:
    os.chdir(os.path.dirname(path))  # as Jupyter does
    names.update({"_": None, "display": print})  # `_` stands where a magic or a shell line was
    for cell in cells:
        code = _compile_piece(cell, cell["name"], probes, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        result = eval(code, names)
        if code.co_flags & inspect.CO_COROUTINE:
            asyncio.run(result)


def _compile_file(path: str, plan: Plan, probes: Probes) -> CodeType:
    pieces = plan.sources.get(os.path.realpath(path))
    if pieces:
        return _compile_piece(pieces[0], path, probes)
    with open(path, "rb") as file:
        return probes.compile(file.read(), path, {})


def _compile_piece(piece: dict[str, Any], filename: str, probes: Probes, flags: int = 0) -> CodeType:
    text = piece["text"]
    linecache.cache[filename] = (len(text), None, [line + "\n" for line in text.split("\n")], filename)
    return probes.compile(text, filename, piece["marks"], flags)

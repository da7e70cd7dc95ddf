"""Runs a script, a module or a notebook as `__main__`, with the plan's sources in place of the files on disk."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import os
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from . import frames
from .patching import wrap
from .protocol import Plan

if TYPE_CHECKING:
    from .short import Probes


class Program:
    def __init__(self, plan: Plan, probes: Callable[[], Probes | None]) -> None:
        """`probes` imports torch, which a child process may never need, and may not have."""
        self._plan, self._probes = plan, probes
        self._replaced_names = set(map(os.path.basename, plan.sources))  # resolving every library's path is slow
        if plan.sources or plan.steps:
            wrap(SourceFileLoader, "get_code", self._get_code)
            wrap(runpy, "_get_code_from_file", self._get_main_code)

    def run(self) -> None:
        plan = self._plan
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        if plan.module:
            sys.argv = [plan.module, *plan.arguments]
            sys.path.insert(0, os.getcwd())
            runpy._run_module_as_main(plan.module)  # type: ignore[attr-defined]  # `run_module` takes `__main__` back
        else:
            assert plan.script is not None
            sys.argv = [plan.script, *plan.arguments]
            self.run_script(plan.script)

    def run_script(self, script: str) -> None:
        path, names = os.path.abspath(script), vars(sys.modules["__main__"])
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
        if path.lower().endswith(".ipynb"):
            self._run_notebook(path, self._plan.sources[os.path.realpath(path)], names)
        else:
            names["__file__"] = path
            exec(self._compile_file(path), names)

    def _is_rewritten(self, path: str) -> bool:
        is_replaced = os.path.basename(path) in self._replaced_names and os.path.realpath(path) in self._plan.sources
        return is_replaced or (bool(self._plan.steps or self._plan.sources) and frames.is_users(path))

    def _get_code(self, original: Callable[..., Any], loader: SourceFileLoader, name: str) -> Any:
        return self._compile_file(loader.path) if self._is_rewritten(loader.path) else original(loader, name)

    def _get_main_code(self, original: Callable[..., Any], *args: Any) -> Any:
        """A spawned process runs its parent's script again."""
        found, path = original(*args), os.path.abspath(args[-1])
        if not (path.endswith(".py") and self._is_rewritten(path)):
            return found
        return (self._compile_file(path), *found[1:]) if isinstance(found, tuple) else self._compile_file(path)

    def _run_notebook(self, path: str, cells: list[dict[str, Any]], names: dict[str, Any]) -> None:
        import asyncio

        os.chdir(os.path.dirname(path))  # as Jupyter does
        names.update({"_": None, "display": print})  # `_` stands where a magic or a shell line was
        for cell in cells:
            code = self._compile_piece(cell, cell["name"], ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            result = eval(code, names)
            if code.co_flags & inspect.CO_COROUTINE:
                asyncio.run(result)

    def _compile_file(self, path: str) -> CodeType:
        pieces = self._plan.sources.get(os.path.realpath(path))
        if pieces:
            return self._compile_piece(pieces[0], path)
        with open(path, "rb") as file:
            return self._compile(file.read(), path, {})

    def _compile_piece(self, piece: dict[str, Any], filename: str, flags: int = 0) -> CodeType:
        text = piece["text"]
        linecache.cache[filename] = (len(text), None, [line + "\n" for line in text.split("\n")], filename)
        return self._compile(text, filename, piece["marks"], flags)

    def _compile(self, source: str | bytes, filename: str, marks: dict[str, list[int]], flags: int = 0) -> CodeType:
        probes = self._probes() if self._is_rewritten(filename) else None
        if probes:
            return probes.compile(source, filename, marks, flags)
        code: CodeType = compile(source, filename, "exec", flags, dont_inherit=True)
        return code

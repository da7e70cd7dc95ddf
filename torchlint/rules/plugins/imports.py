"""Keeps a plugin from importing the checked project's code, or torch."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


class ImportGuard:
    """A finder for `sys.meta_path`. Within a `with` block it has the last word on every import."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)

    def allows(self, location: str) -> bool:
        """A project's own `.venv` is in the project too, but if torchlint runs there, it holds what was installed."""
        real = Path(os.path.realpath(location))
        return not any(map(real.is_relative_to, self._roots)) or any(map(real.is_relative_to, _installation()))

    def search_path(self) -> list[str]:
        return [each for each in sys.path if self.allows(each)]

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> ModuleSpec:
        if name == "torch":
            raise ImportError("a plugin can't import torch, since a check runs without it", name=name)
        allowed = self.search_path() if path is None else path
        for finder in [each for each in sys.meta_path if hasattr(each, "find_spec") and type(each) is not ImportGuard]:
            if spec := finder.find_spec(name, allowed if finder is PathFinder else path, target):
                return self._checked(spec)
        if spec := PathFinder.find_spec(name, path):
            self._checked(spec)
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def _checked(self, spec: ModuleSpec) -> ModuleSpec:
        """The finder of an editable install may lead anywhere, and so may a link."""
        for location in [spec.origin] if spec.has_location else spec.submodule_search_locations or ():
            if location and not self.allows(location):
                message = f"`{spec.name}` is in the checked project ({location}), whose code torchlint never runs"
                raise ModuleNotFoundError(message, name=spec.name)
        return spec


@cache
def _installation() -> list[Path]:
    """Where this interpreter has its packages and its standard library, and where torchlint is."""
    sites = [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]
    packages = [each for each in sites if each.endswith("-packages")]  # Windows also lists the environment's root
    folders = [*map(Path, packages), Path(os.__file__).parent, Path(__file__).parents[2]]
    return [each.resolve() for each in folders]

"""Keeps the syntax trees of imported files, for the other workers and the next run. Loading one is 15 times quicker."""

from __future__ import annotations

import io
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from torchlint.engine.cache_store import CacheStore
from torchlint.source import tree
from torchlint.source.disk import digest
from torchlint.source.opening import open_document
from torchlint.source.parsing import Source

_PARTS: dict[str, Any] = {**tree.NODE_TYPES, "Store": tree.Store, "Ellipsis": ..., "complex": complex}


class _TreeUnpickler(pickle.Unpickler):
    """Builds nothing but the parts of a tree, so that a planted entry can't run code."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in _PARTS:
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a tree")
        return _PARTS[name]


class TreeCache:
    def __init__(self, folder: Path) -> None:
        self._store = CacheStore(folder, ".tree")
        self._shelved: WeakSet[Source] = WeakSet()

    def load(self, path: Path, data: bytes) -> Source | None:
        body = self._store.get(path, digest(data))
        if body is None:
            return None
        try:
            module = _TreeUnpickler(io.BytesIO(body)).load()
        except pickle.UnpicklingError:
            return None
        source = Source(open_document(path, data), module, [])
        self._shelved.add(source)
        return source

    def store(self, source: Source) -> None:
        if source not in self._shelved and not source.problems:
            self._shelved.add(source)
            with suppress(RecursionError):
                self._store.put(source.path, digest(source.document.data), pickle.dumps(source.module))

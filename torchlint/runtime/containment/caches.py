"""Adds a trial's downloads to the real caches, or every trial would fetch its models again. Nothing is replaced."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from torchlint.runtime.containment.protocol import Change, Effects

# What the Hugging Face Hub's client keeps beside a repository's files, and needs in order to find them.
_HUB_INDEX = re.compile(r"(models|datasets|spaces)--[^/]+/(?P<part>snapshots|refs|trees|\.no_exist)/.+")


def keep_downloads(effects: Effects) -> set[Change]:
    """Returns the changes that it made real. A file counts as downloaded only if the network gave those very bytes."""
    hub, *others = cache_folders()
    created = [change for change in effects.changes if change.verb == "created"] if effects.downloads else []
    kept = {
        change
        for change in created
        if any(Path(change.path).is_relative_to(cache) for cache in (hub, *others))
        and _is_one_of(Path(change.location), effects.downloads)
        and _add(change)
    }
    return kept | {change for change in created if _is_hub_index(change, hub) and _add(change)}


def cache_folders() -> list[Path]:
    """Those of the Hugging Face Hub, of datasets and of torch, as the libraries find them."""

    def setting(name: str, default: Path) -> Path:
        return Path(os.path.expandvars(os.environ.get(name) or default)).expanduser().resolve()

    caches = setting("XDG_CACHE_HOME", Path("~/.cache"))
    hugging_face = setting("HF_HOME", caches / "huggingface")
    return [
        setting("HF_HUB_CACHE", setting("HUGGINGFACE_HUB_CACHE", hugging_face / "hub")),
        setting("HF_DATASETS_CACHE", hugging_face / "datasets"),
        setting("TORCH_HOME", caches / "torch"),
    ]


def _is_one_of(file: Path, digests: Collection[str]) -> bool:
    if file.is_symlink() or not file.is_file():
        return False
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        for block in iter(partial(stream.read, 1 << 20), b""):
            digest.update(block)
    return digest.hexdigest() in digests


def _is_hub_index(change: Change, hub: Path) -> bool:
    path, copy = Path(change.path), Path(change.location)
    found = _HUB_INDEX.fullmatch(str(path.relative_to(hub))) if path.is_relative_to(hub) else None
    if found is None:
        return False
    if found["part"] != "snapshots":
        return copy.is_file() and not copy.is_symlink()
    return copy.is_symlink() and Path(os.path.normpath(path.parent / copy.readlink())).is_file()


def _add(change: Change) -> bool:
    """Whole or not at all, since another process may be reading the cache. A cache that is full just stays as it is."""
    path, copy = Path(change.path), Path(change.location)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        if copy.is_symlink():
            path.symlink_to(copy.readlink())
        else:
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                path.hardlink_to(shutil.copy(copy, folder))  # which fails if the name is taken
        return True
    return False

"""Holds a sharded checkpoint's index against its shards. It reads names and sizes only, and unpickles nothing."""

from __future__ import annotations

import json
import pickletools
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from torchlint.config.options import UsageError

_LFS_POINTER = b"version https://git-lfs"
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
_PICKLES_BEFORE_THE_DATA = 3  # in torch's old format: a magic number, a version, and facts about the system


@dataclass(frozen=True)
class Inspection:
    folder: Path
    tensors: int
    faults: list[str]


class _Unreadable(Exception):
    pass


def inspect_checkpoint(folder: Path) -> Inspection:
    if not folder.is_dir():
        raise UsageError(f"--checkpoint: {folder} is not a folder")
    indexes = sorted(folder.glob("*.index.json"))
    if not indexes:
        raise UsageError(f"--checkpoint: {folder} has no *.index.json, so it is not a sharded checkpoint")
    listed = [_shards(index) for index in indexes]
    # A repository often has both formats, of which only one was downloaded.
    present = [shards for shards in listed if any((folder / name).exists() for name in shards)] or listed
    faults = [fault for shards in present for name in shards for fault in _faults(folder, name, shards[name])]
    return Inspection(folder, sum(len(names) for shards in present for names in shards.values()), faults)


def _shards(index: Path) -> dict[str, list[str]]:
    try:
        document = json.loads(index.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"{index}: {error}") from error
    weight_map = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(weight_map, dict) or not all(isinstance(each, str) for each in weight_map.values()):
        raise UsageError(f"{index}: it needs a `weight_map` from tensors' names to files")
    shards: dict[str, list[str]] = {}
    for tensor, shard in sorted(weight_map.items(), key=lambda entry: entry[1]):
        shards.setdefault(shard, []).append(tensor)
    return shards


def _faults(folder: Path, shard: str, listed: list[str]) -> Iterator[str]:
    try:
        held = _names(folder / shard)
    except _Unreadable as error:
        yield f"{shard} {error}"
    except (OSError, ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile):
        yield f"{shard} is cut short, or is not a checkpoint"
    else:
        if missing := [name for name in listed if name not in held]:
            yield f"{shard} lacks {', '.join(missing)}, which the index puts there"


def _names(shard: Path) -> set[str]:
    if not shard.is_file():
        raise _Unreadable("is missing")
    with shard.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
        file.seek(0)
        if start == _LFS_POINTER:
            raise _Unreadable("is a Git LFS pointer: run `git lfs pull`")
        if shard.suffix == ".safetensors":
            return _safetensors_names(file, shard.stat().st_size)
        if start.startswith(b"PK"):
            with zipfile.ZipFile(file) as archive:
                members = {Path(name).name: name for name in archive.namelist()}
                with archive.open(members["data.pkl"]) as pickled:
                    return _strings(pickled)
        return [_strings(file) for _ in range(_PICKLES_BEFORE_THE_DATA + 1)][-1]


def _safetensors_names(file: IO[bytes], size: int) -> set[str]:
    length = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
    ends = {name: 8 + length + entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"}
    if cut := [name for name, end in ends.items() if end > size]:
        raise _Unreadable(f"is cut short, and lacks the data of {', '.join(cut)}")
    return set(ends)


def _strings(file: IO[bytes]) -> set[str]:
    """A state dict's keys are among the strings of its pickle."""
    return {argument for _, argument, _ in pickletools.genops(file) if isinstance(argument, str)}

"""Saves and loads tensors on the simulated GPU.

A file that outlives the run must load on this machine, which has no GPU. So it says "cpu" where torch looks, and keeps
the claimed devices beside that, where only the simulation does.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from ..patching import wrap
from .tags import CPU, exact, set_tag, tag_of

_RECORD = "simulated_devices.json"
_TRAILER = b"\0simulated device "  # after the bytes of a storage that plain pickle holds


class _Current(threading.local):
    saved: dict[int, str] | None = None  # each storage's claimed device, in the order of the pickle
    to_load: Iterator[str] | None = None


_current = _Current()


def install(writes_are_real: bool) -> None:
    torch.serialization.register_package(1, _note_location if writes_are_real else _location, _restore)
    wrap(torch.serialization, "_load", _load)
    wrap(torch.serialization, "_get_restore_location", _with_claimed_devices)
    wrap(torch.storage, "_load_from_bytes", _unpickle_storage)
    ForkingPickler.register(torch.UntypedStorage, _share_storage)
    if writes_are_real:
        wrap(torch.serialization, "_save", _save)
        for owner in (torch.UntypedStorage, torch.TypedStorage):
            wrap(owner, "__reduce__", _pickle_storage)


@contextmanager
def _setting(name: str, value: Any) -> Iterator[Any]:
    previous = getattr(_current, name)
    setattr(_current, name, value)
    try:
        yield value
    finally:
        setattr(_current, name, previous)


def _location(storage: Any) -> str | None:
    device = tag_of(storage)
    return None if device is None or device is CPU else str(device)


def _note_location(storage: Any) -> None:
    if _current.saved is not None and storage.nbytes():  # torch loads an empty storage anew at each use
        _current.saved.setdefault(storage._cdata, _location(storage) or str(storage.device))


def _restore(storage: Any, location: str) -> Any:
    if not location.startswith("cuda"):
        return None
    set_tag(storage, exact(torch.serialization._validate_device(location, "cuda")))
    return storage


def _save(save: Callable[..., None], value: Any, archive: Any, *args: Any, **kwargs: Any) -> None:
    with _setting("saved", {}) as saved:
        save(value, archive, *args, **kwargs)
    if any(device.startswith("cuda") for device in saved.values()):
        record = json.dumps(list(saved.values()))
        archive.write_record(_RECORD, record, len(record))


def _load(load: Callable[..., Any], archive: Any, *args: Any, **kwargs: Any) -> Any:
    with _setting("to_load", iter(json.loads(archive.get_record(_RECORD))) if archive.has_record(_RECORD) else None):
        return load(archive, *args, **kwargs)


def _with_claimed_devices(make: Callable[..., Any], map_location: Any) -> Any:
    restore, claimed = make(map_location), _current.to_load
    if claimed is None:
        return restore
    return lambda storage, location: restore(storage, next(claimed, location) if storage.nbytes() else location)


def _pickle_storage(reduce: Callable[..., Any], storage: Any) -> Any:
    with _setting("saved", {}) as saved:
        function, (data,) = reduce(storage)
    return function, (data + b"".join(_TRAILER + each.encode() for each in saved.values() if each != "cpu"),)


def _share_storage(storage: Any) -> Any:
    """For another process, as through a queue or the arguments of `spawn`."""
    shared, location = reductions.reduce_storage(storage), _location(storage)
    return (_receive_storage, (location, *shared)) if location else shared


def _receive_storage(location: str, rebuild: Callable[..., Any], arguments: Any) -> Any:
    return _restore(rebuild(*arguments), location)


def _unpickle_storage(load: Callable[[bytes], Any], data: bytes) -> Any:
    _, trailer, device = data[-64:].rpartition(_TRAILER)
    with _setting("to_load", iter([device.decode()]) if trailer else None):
        return load(data)

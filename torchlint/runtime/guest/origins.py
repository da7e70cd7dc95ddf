"""Remembers which line of the user's code made or last moved each tensor, to explain a device error."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from . import frames
from .patching import wrap
from .tensors import is_compiling, tensors_in

_MOVES = frozenset(["to", "cuda", "cpu", "type", "type_as"])
_MAX_OPERANDS_SHOWN = 6


class _Origin(NamedTuple):
    verb: str
    line: tuple[str, int] | None


class Tracker(TorchFunctionMode):
    """Origins are kept by address: an attribute would be pickled, and a weak reference blocks `swap_tensors`."""

    def __init__(self) -> None:
        super().__init__()
        self._origins: dict[tuple[int, int], _Origin] = {}
        self._failures: list[tuple[BaseException, list[str]]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_compiling():
            return func(*args, **kwargs)
        try:
            result = func(*args, **kwargs)
        except (RuntimeError, TypeError) as error:
            self._failures = [(error, self._describe(func, error, tensors_in((*args, *kwargs.values()))))]
            raise
        if isinstance(result, torch.Tensor) and not (args and result is args[0]):
            self._note(func, [result], args, kwargs)
        elif isinstance(result, (list, tuple)):
            self._note(func, tensors_in(result), args, kwargs)
        return result

    def _note(self, func: Callable[..., Any], results: list[torch.Tensor], args: Any, kwargs: Any) -> None:
        inputs = tensors_in(args) if results else []
        name = getattr(func, "__name__", "")
        is_new = not inputs or "device" in kwargs or name.endswith("_like") or name == "__deepcopy__"
        origin = None if is_new and name not in _MOVES else self._origins.get(_address(inputs[0])) if inputs else None
        if name in _MOVES and results and inputs and results[0].device != inputs[0].device:
            origin = _Origin("moved", frames.current_line())
        for tensor in results:
            self.remember(tensor, origin)

    def remember(self, tensor: torch.Tensor, origin: _Origin | None = None) -> torch.Tensor:
        self._origins[_address(tensor)] = origin or _Origin("made", frames.current_line())
        self._origins.pop((0, 0), None)
        return tensor

    def _describe(self, func: Callable[..., Any], error: Exception, operands: list[torch.Tensor]) -> list[str]:
        devices = {str(tensor.device) for tensor in operands}
        if not operands or (len(devices) < 2 and not any(device in str(error) for device in devices - {"cpu"})):
            return []
        described = list(dict.fromkeys((str(each.device), self._describe_one(each)) for each in operands))
        # A list of parameters can have hundreds on one device before the first on another.
        shown = [
            text
            for device in sorted(devices)
            for text in [t for d, t in described if d == device][: _MAX_OPERANDS_SHOWN // 2]
        ]
        return [f"`{getattr(func, '__name__', func)}` got:", *(text for _, text in described if text in shown)]

    def _describe_one(self, tensor: torch.Tensor) -> str:
        kind = "parameter" if isinstance(tensor, torch.nn.Parameter) else "tensor"
        text = f"  a {kind} {list(tensor.shape)} on {tensor.device}"
        origin = self._origins.get(_address(tensor))
        if origin is None or origin.line is None:
            return text
        return f"{text}, {origin.verb} at {frames.shown(*origin.line)}: {linecache.getline(*origin.line).strip()}"

    def explain(self, error: BaseException) -> list[str]:
        return next((lines for failure, lines in self._failures if failure in frames.causes(error)), [])


def _address(tensor: torch.Tensor) -> tuple[int, int]:
    try:
        with torch._C.DisableTorchFunction():
            storage = tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()
            address = storage.data_ptr()
            return address, storage.size() if address else 0
    except (RuntimeError, NotImplementedError):  # sparse, and other tensors with no plain storage
        return 0, 0


def install() -> Tracker:
    tracker = Tracker()
    wrap(torch, "from_numpy", lambda original, array: tracker.remember(original(array)))
    tracker.__enter__()
    return tracker

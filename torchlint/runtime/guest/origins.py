"""Remembers which line of the user's code made each tensor, and which last changed its device, dtype or shape."""

from __future__ import annotations

import gc
from typing import Any, Callable, NamedTuple, Tuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import frames, operands
from .patching import wrap
from .protocol import Crash, Line, Report
from .tensors import is_compiling, tensors_in

_MOVES = frozenset(["to", "cuda", "cpu", "type", "type_as"])
_MOST_REMEMBERED = 300_000

Key = Tuple[int, Any, Any]
# Gets each call of torch that has returned: the function, its arguments and keywords, its result, and the user's line.
Observer = Callable[[Any, Any, Any, Any, "Line | None"], None]


class Origin(NamedTuple):
    """A computed tensor has the history of its first input."""

    made: tuple[Line, ...] = ()  # the line, and the calls of the constructors that it is in
    moved: Line | None = None
    cast: Line | None = None
    shaped: Line | None = None
    shaped_earlier: Line | None = None
    computed: Line | None = None


_UNKNOWN = Origin()


class Tracker(TorchFunctionMode):
    """Origins are kept by address: an attribute would be pickled, and a weak reference blocks `swap_tensors`."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.observers: list[Observer] = []
        self._report = report
        self._origins: dict[Key | None, Origin] = {}
        self._room = _MOST_REMEMBERED
        self._lines: set[Line | None] = {None}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_compiling():
            return func(*args, **kwargs)
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            operands.attach(error, getattr(func, "__name__", ""), tensors_in((*args, *kwargs.values())), self.origin)
            raise
        if isinstance(result, Tensor):
            results = [result]
        elif isinstance(result, (list, tuple)) and result and isinstance(result[0], Tensor):
            results = tensors_in(result)
        else:
            return result
        line = self._report.last_line = frames.current_line()
        if line not in self._lines:
            new = [each for each in frames.current_lines() if each not in self._lines]
            self._lines.update(new)
            self._report.lines += new
        if not (args and result is args[0] and results[0].is_floating_point()):  # an index's values matter
            self._note(getattr(func, "__name__", ""), results, tensors_in(args), "device" in kwargs, line)
        for observer in self.observers:
            observer(func, args, kwargs, result, line)
        return result

    def origin(self, tensor: Tensor) -> Origin:
        with torch._C.DisableTorchFunction():
            return self._origins.get(_key(tensor), _UNKNOWN)

    def note_made(self, tensor: Tensor) -> Tensor:
        if not is_compiling():
            self._note("", [tensor], [], False, None)
        return tensor

    def _note(self, name: str, results: list[Tensor], inputs: list[Tensor], is_placed: bool, line: Line | None) -> None:
        is_move = name in _MOVES and bool(inputs)
        is_moved = is_move and results[0].device != inputs[0].device
        is_new = not inputs or (is_placed and not is_move) or name.endswith("_like") or name == "__deepcopy__"
        with torch._C.DisableTorchFunction():
            source = None if is_new else _key(inputs[0])
            origin = Origin(tuple(frames.constructing_lines())) if is_new else self._origins.get(source, _UNKNOWN)
            for tensor in results:
                key = _key(tensor)
                if key and source:
                    made, moved, cast, shaped, earlier, _ = origin
                    if key[2] is not source[2]:
                        cast = self._promoted_by(inputs, key[2]) or line
                    if line != shaped and (key[1] != source[1] or (key[0] == source[0] and key[2] is source[2])):
                        shaped, earlier = (shaped, earlier) if _is_same_view(tensor, inputs[0]) else (line, shaped)
                    self._origins[key] = Origin(made, line if is_moved else moved, cast, shaped, earlier, line)
                elif key:
                    self._origins[key] = origin
            if len(self._origins) > self._room:
                self._forget_the_dead()

    def _promoted_by(self, inputs: list[Tensor], dtype: torch.dtype) -> Line | None:
        """Where the other operand got the dtype that the result has taken."""
        origin = next((self._origins.get(_key(each)) for each in inputs if each.dtype is dtype), None)
        return origin and (origin.cast or next(iter(origin.made), None))

    def _forget_the_dead(self) -> None:
        live = {_key(each) for each in gc.get_objects() if issubclass(type(each), Tensor)}
        self._origins = {key: origin for key, origin in self._origins.copy().items() if key in live}
        self._room = len(self._origins) + _MOST_REMEMBERED

    def explain(self, error: BaseException, crash: Crash) -> None:
        operands.explain(error, crash, self.origin)


def _key(tensor: Tensor) -> Key | None:
    """A parameter shares it with the tensor that it was made from, and a view of another shape has its own."""
    try:
        address = tensor.data_ptr()
        return (address, tensor.shape, tensor.dtype) if address else None
    except (RuntimeError, NotImplementedError):  # sparse and nested tensors, and those of `torch.func`
        return None


def _is_same_view(tensor: Tensor, other: Tensor) -> bool:
    return bool(tensor.shape == other.shape and tensor.stride() == other.stride())


def install(report: Report) -> Tracker:
    tracker = Tracker(report)
    wrap(torch, "from_numpy", lambda original, array: tracker.note_made(original(array)))
    tracker.__enter__()
    return tracker

"""Describes the tensors that a failed call was given, with the lines that made them what they are."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING, Callable, NamedTuple

import torch
from torch import Tensor

from . import frames
from .protocol import Crash, Line, Note
from .tensors import tensors_in

if TYPE_CHECKING:
    from .origins import Origin

_ATTACHED = "_torchlint_operands"
_MOST_OF_A_KIND = {"device": 1, "dtype": 1, "index": 2, "shape": 3}
_ABOUT_DTYPES = re.compile(r"dtype|scalar type|(Input|result) type|not implemented for '|ScalarType|must be long")
_ABOUT_INDEXES = re.compile(r"out of (range|bounds)|must be smaller than|must be non-negative")
_MISMATCHED_KEY = re.compile(r"size mismatch for (\S+):")

OriginOf = Callable[[Tensor], "Origin"]


class _Operand(NamedTuple):
    """Taken when the call fails, and with no tensor in it, as a handler may be about to free memory."""

    is_parameter: bool
    shape: str
    dtype: str
    device: str
    values: str
    origin: Origin


def attach(error: Exception, call: str, tensors: list[Tensor], origin_of: OriginOf) -> None:
    if _ATTACHED not in vars(error):
        with suppress(Exception):  # such as a nested tensor, which has no shape
            operands = [_operand(each, origin_of(each), bool(_ABOUT_INDEXES.search(str(error)))) for each in tensors]
            vars(error)[_ATTACHED] = _Attached(call, operands)


class _Attached:
    def __init__(self, call: str, operands: list[_Operand]) -> None:
        self.call, self.operands = call, operands

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tuple, ()  # an error may be pickled for a process that isn't in the run


def explain(error: BaseException, crash: Crash, origin_of: OriginOf) -> None:
    if isinstance(error, Exception) and not _attached(error):
        attach(error, *_arguments_of_the_check(error), origin_of)
    attached = _attached(error)
    if attached is None or not attached.operands:
        return
    operands, message = attached.operands, crash.message
    if "device" in message or (len({each.device for each in operands}) > 1 and "cuda" in message):
        topic = "device"
    else:
        topic = "dtype" if _ABOUT_DTYPES.search(message) else "index" if _ABOUT_INDEXES.search(message) else "shape"
    crash.call, crash.has_parameter = attached.call, any(each.is_parameter for each in operands)
    for operand in _telling(operands, topic):
        crash.operands.append(f"a {_name(operand, topic)}")
        crash.trace += _history(operand, topic)


def _attached(error: BaseException) -> _Attached | None:
    """An error that was raised while another was handled has nothing to do with that one's operands."""
    while not isinstance(vars(error).get(_ATTACHED), _Attached) and error.__cause__ not in (None, error):
        error = error.__cause__
    found = vars(error).get(_ATTACHED)
    return found if isinstance(found, _Attached) else None


def _arguments_of_the_check(error: BaseException) -> tuple[str, list[Tensor]]:
    """For an error that a layer of torch raises in Python, before it calls an operator."""
    stack = [each.tb_frame for each in frames.entries(error.__traceback__)]
    if not stack or not stack[-1].f_globals.get("__name__", "").startswith("torch.nn."):
        return "", []
    layer = stack[-1].f_locals.get("self")
    if not isinstance(layer, torch.nn.Module):
        return "", []
    if stack[-1].f_code.co_name == "load_state_dict":
        named = {**dict(layer.named_buffers()), **dict(layer.named_parameters())}
        return "load_state_dict", [named[key] for key in _MISMATCHED_KEY.findall(str(error)) if key in named]
    inputs = next(filter(None, (_tensor_arguments(each) for each in stack if each.f_locals.get("self") is layer)), [])
    return type(layer).__name__, inputs and [*inputs, *list(layer.parameters(recurse=False))[:1]]


def _tensor_arguments(frame: FrameType) -> list[Tensor]:
    return tensors_in(frame.f_locals.get(name) for name in frame.f_code.co_varnames[: frame.f_code.co_argcount])


def _operand(tensor: Tensor, origin: Origin, with_values: bool) -> _Operand:
    values = ""
    if with_values and tensor.dtype in (torch.int64, torch.int32) and tensor.numel():
        values = f" with values from {int(tensor.min())} to {int(tensor.max())}"
    dtype = str(tensor.dtype).partition(".")[2]
    return _Operand(
        isinstance(tensor, torch.nn.Parameter), str(list(tensor.shape)), dtype, str(tensor.device), values, origin
    )


def _telling(operands: list[_Operand], topic: str) -> list[_Operand]:
    """A list can have hundreds that are alike before the one that differs, and a bias says what its weight does."""
    kinds: dict[object, list[_Operand]] = {}
    for operand in dict.fromkeys(operands):
        kind = (operand.is_parameter, getattr(operand, topic) if topic in ("device", "dtype") else "")
        alike = kinds.setdefault(kind, [])
        is_news = not operand.is_parameter and all(operand[:5] != each[:5] for each in alike)
        if not alike or (is_news and len(alike) < _MOST_OF_A_KIND[topic]):
            alike.append(operand)
    return [operand for alike in kinds.values() for operand in alike]


def _name(operand: _Operand, topic: str) -> str:
    detail = {"device": f" on {operand.device}", "dtype": f" of {operand.dtype}", "index": operand.values}
    return f"{'parameter' if operand.is_parameter else 'tensor'} {operand.shape}{detail.get(topic, '')}"


def _history(operand: _Operand, topic: str) -> Iterator[Note]:
    origin, name = operand.origin, f"the {_name(operand, topic)}"
    is_derived = origin.computed is not None and not operand.is_parameter
    events: list[tuple[Line | None, str]] = []
    if topic == "device":
        events.append((origin.moved, f"{name} is moved here"))
    elif topic == "dtype":
        events.append((origin.cast, f"{name} gets its dtype here"))
    elif operand.values:
        events.append((origin.computed, f"{name} is last changed here"))
    else:
        events.append((origin.shaped, f"{name} gets its shape here"))
        events.append((origin.shaped_earlier, f"{name} had its shape changed here, before that"))
    events += [(line, f"{name} {'comes from' if is_derived else 'is made'} here") for line in origin.made[:1]]
    events += [(line, f"{name} is made in this call") for line in origin.made[1:][-1:]]
    if not any(line for line, _ in events):
        events.append((origin.computed, f"{name} is computed here"))
    told = set()
    for line, text in events:
        if line and line not in told:
            told.add(line)
            yield (*line, text)

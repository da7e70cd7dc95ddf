"""Lists, numbers and NumPy arrays: a tensor that is made from one is on the CPU."""

from __future__ import annotations

from torchlint.flow.containers import Seq
from torchlint.flow.symbols import Symbol
from torchlint.flow.values import Const, Value, options

_MAKERS = ("numpy.", "random.", "json.", "pandas.", "cv2.", "sklearn.", "builtins.range")
_TYPES = ("numpy.ndarray", "builtins.list", "builtins.int", "builtins.float")


def host_data() -> Symbol:
    data = Symbol()
    data.hints["type"] = "builtins.list"
    return data


def is_host_data(value: Value) -> bool:
    return all(
        isinstance(each, Const | Seq) or (isinstance(each, Symbol) and _is_known(each)) for each in options(value)
    )


def _is_known(symbol: Symbol) -> bool:
    if symbol.hints.get("type") in _TYPES or str(symbol.hints.get("made by")).startswith(_MAKERS):
        return True
    # A part of an array is one too, but a list may hold tensors.
    return symbol.parent is not None and symbol.parent.hints.get("type") != "builtins.list" and _is_known(symbol.parent)

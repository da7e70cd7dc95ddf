"""Whether any code could use a module's attribute, on a path that this run hasn't taken."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from .. import frames
from .places import is_users_class

_INDIRECT = frozenset("getattr vars __dict__ _modules children named_children get_submodule".split())


def is_never_read(owner: nn.Module, name: str, *, counts_getattr: bool = False) -> bool:
    """`getattr` always counts in the module's own class, and with `counts_getattr` in all the user's code."""
    if isinstance(owner, (nn.ModuleDict, nn.ModuleList, nn.Sequential)):
        return False
    kinds = [each for each in type(owner).__mro__ if each not in (nn.Module, object)]
    own = list(_nested(code for kind in filter(is_users_class, kinds) for code in _codes(kind)))
    if not any(name in code.co_names for code in own) or any(_INDIRECT.intersection(code.co_names) for code in own):
        return False
    codes = [code for kind in kinds for code in _codes(kind)] + [frame.f_code for frame in frames.own_frames()]
    for module in list(sys.modules.values()):
        members = vars(module) if type(module) is type(sys) else {}
        if isinstance(members.get("__file__"), str) and frames.is_users(members["__file__"]):
            codes += [code for member in list(members.values()) for code in _codes(member)]
    return not any(
        _reads(code, name) or (counts_getattr and "getattr" in code.co_names and frames.is_users(code.co_filename))
        for code in _nested(codes)
    )


def _codes(member: Any) -> Iterator[CodeType]:
    if issubclass(type(member), type):
        for each in vars(member).values():
            if not issubclass(type(each), type):
                yield from _codes(each)
    elif type(member) in (staticmethod, classmethod):
        yield from _codes(member.__func__)
    elif type(member) is property:
        yield from _codes(member.fget)
    elif type(member) is FunctionType:
        yield getattr(inspect.unwrap(member), "__code__", member.__code__)


def _nested(codes: Iterable[CodeType]) -> Iterator[CodeType]:
    for code in codes:
        yield code
        yield from _nested(each for each in code.co_consts if isinstance(each, CodeType))


def _reads(code: CodeType, name: str) -> bool:
    if any(isinstance(each, str) and each == name for each in code.co_consts):
        return True
    return name in code.co_names and any(
        each.argval == name and each.opname in ("LOAD_ATTR", "LOAD_METHOD") for each in dis.get_instructions(code)
    )

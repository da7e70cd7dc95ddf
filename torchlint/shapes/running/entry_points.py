"""The arguments of a constructor or a function that is run with no caller."""

from __future__ import annotations

import re

from torchlint.flow.entry_points.parameters import annotated_types, overridable
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value
from torchlint.flow.values.classes import Class, Instance
from torchlint.flow.values.containers import Seq
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.external import External
from torchlint.flow.values.functions import Function, Partial
from torchlint.flow.values.symbols import Symbol
from torchlint.shapes.shape import Shape, any_shape
from torchlint.shapes.sizes import Size, Variable, unknown
from torchlint.shapes.values.methods import new_tensor
from torchlint.shapes.values.modules import Module
from torchlint.shapes.values.numbers import IS_SCALAR, Setting
from torchlint.shapes.values.tensors import IS_TENSOR
from torchlint.source import tree


def arguments_for(m: Machine, function: Function, instance: Instance | None) -> dict[str, Value]:
    found: dict[str, Value] = {}
    axes: dict[str, Size] = {}
    builds = function.syntax.name == "__init__" or (instance is None and _makes_layers(m, function))
    for parameter in function.syntax.parameters:
        if parameter.kind == "*":
            value: Value = Seq(m, "tuple", [UNKNOWN], exact=False)
        elif parameter.kind == "**":
            value = Dict(m, is_open=True)
        elif instance and not found and function.kind(m) != "static":
            value = instance.cls or UNKNOWN if function.kind(m) == "class" else instance
        elif (shape := _annotated_shape(m, function, parameter, axes)) and parameter.annotation:
            value = new_tensor(shape, function.site.at(parameter.annotation), "this annotation")
        else:
            value = _setting(m, function, parameter) if builds else _data(m, function, parameter)
        found[parameter.name] = value
    return found


def _makes_layers(m: Machine, function: Function) -> bool:
    return function.code.refers_to("torch.nn.Sequential")


def _types(m: Machine, function: Function, parameter: tree.Parameter) -> set[str]:
    return set(annotated_types(m, function.scope, parameter.annotation))


def _data(m: Machine, function: Function, parameter: tree.Parameter) -> Value:
    value, types = Symbol(), _types(m, function, parameter)
    IS_TENSOR.learn(value, types == {"torch.Tensor"})
    IS_SCALAR.learn(value, bool(types) and types <= {"builtins.int", "builtins.float"})
    return value


def _setting(m: Machine, function: Function, parameter: tree.Parameter) -> Value:
    """A default number is no evidence, since callers may give others that fit. Other defaults are a set-up."""
    default, types = function.defaults(m).get(parameter.name), _types(m, function, parameter)
    number = default.value if isinstance(default, Const) and type(default.value) in (int, float) else None
    setting = Setting(parameter.name, len(default.elements(m).items) if isinstance(default, Seq) else number)
    IS_SCALAR.learn(setting, types <= {"builtins.int", "builtins.float"} and (bool(types) or number is not None))
    if number is not None or isinstance(default, Seq):
        setting.excluded = (None,)
    elif isinstance(default, Const):
        return overridable(m, default, setting, setting)
    return default if isinstance(default, Class | External | Function | Module | Partial) else setting


def _annotated_shape(m: Machine, function: Function, parameter: tree.Parameter, axes: dict[str, Size]) -> Shape | None:
    """jaxtyping's `Float[Tensor, "batch 3 height width"]`."""
    match parameter.annotation:
        case tree.Subscript(kind, tree.Display(items=[array, tree.Constant(str(text))])) if parameter.default is None:
            if not _name(m, function, kind).startswith("jaxtyping.") or _name(m, function, array) != "torch.Tensor":
                return None
            words = text.split()
            variadic = [i for i, each in enumerate(words) if each == "..." or "*" in each[:2]]
            sizes = [_axis(each, axes) for each in words[variadic[-1] + 1 if variadic else 0 :]]
            return any_shape(*sizes) if variadic else Shape(tuple(sizes))
    return None


def _name(m: Machine, function: Function, node: tree.Expr) -> str:
    with m.detached(function.scope):
        value = m.evaluate(node)
    return value.name if isinstance(value, External) else ""


def _axis(word: str, axes: dict[str, Size]) -> Size:
    word = word.rpartition("=")[2]
    if word.isdecimal():
        return int(word)
    return axes.setdefault(word, unknown(Variable(word))) if re.fullmatch(r"[A-Za-z]\w*", word) else unknown()

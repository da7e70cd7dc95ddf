"""Operands whose kind of number an operation refuses: booleans, integers or floats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value, certainty
from torchlint.library.core.registry import Registry
from torchlint.library.events import Applied, Called, Written
from torchlint.library.facts.dtypes import FLOATS, KnownDType
from torchlint.library.facts.lookup import cases
from torchlint.library.nn.layers import Layer
from torchlint.library.tensor.tensors import Tensor, as_tensors

Kind = Literal["bool", "integer", "float"]
_KINDS: tuple[Kind, ...] = ("bool", "integer", "float")  # each can be cast to the next without being asked

_MASKED = ("masked_fill", "masked_fill_", "masked_scatter", "masked_scatter_", "masked_select")
_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
_INDEXED = (
    "gather",
    "index_select",
    "index_add",
    "index_copy",
    "index_fill",
    "scatter",
    "scatter_add",
    "scatter_reduce",
)
_LOOK_UP = ("torch.nn.functional.one_hot", "torch.nn.functional.embedding")
_PROMOTE = ("add_", "sub_", "mul_", "pow_", "clamp_", "clamp_min_", "clamp_max_", "clip_")
_GIVE_FLOATS = ("div_", "sqrt_", "exp_", "log_", "sigmoid_", "tanh_")
_NEED_FLOATS = ("mean", "std", "var", "norm", "softmax", "log_softmax", "multinomial", "normal_", "uniform_")
_TAKE_FLOATS_FIRST = (
    "torch.rand_like",
    "torch.randn_like",
    "torch.nn.functional.softmax",
    "torch.nn.functional.log_softmax",
)
_BITWISE = ("~", "&", "|", "^", "&=", "|=", "^=")
_IN_PLACE = ("+=", "-=", "*=", "/=", "//=", "%=", "**=")


class Refused(Event):
    guard: Guard
    dtype: KnownDType
    written: Site | None
    operation: str

    @property
    def fails(self) -> bool:
        return self.scene.is_inevitable(self.guard) and not self.scene.error_is_expected


class GradientOfIntegers(Refused):
    pass


class MaskNotBool(Refused):
    takes_floats: bool = False  # as scores to add


class IndexNotInteger(Refused):
    is_a_quotient: bool = False


class ResultDoesNotFit(Refused):
    result: Kind = "float"


class OperandRefused(Refused):
    needs: Literal["floats", "whole numbers", "numbers"] = "floats"


def _kind(dtype: KnownDType) -> Kind:
    return "float" if dtype.name in FLOATS else "bool" if dtype.name == "bool" else "integer"


def _dtypes(m: Machine, value: Value, *kinds: Kind) -> Iterator[tuple[Guard, KnownDType]]:
    """Those of these kinds that the value may have, if it is a tensor."""
    for guard, tensor in cases(m, as_tensors(m, value), Tensor):
        for when, dtype in cases(m, tensor.dtype, KnownDType):
            if _kind(dtype) in kinds:
                yield m.logic.both(guard, when), dtype


def _gradient_required(m: Machine, event: Applied) -> None:
    (tensor, _), (flag, _) = event.operands
    for guard, dtype in _dtypes(m, tensor, "bool", "integer"):
        wanted = m.when(flag, lambda each: each.truth(m) if isinstance(each, Const) else NEVER)
        m.emit(GradientOfIntegers(m.scene(event.site), m.logic.both(guard, wanted), dtype, None, event.name))


def _require_a_mask(m: Machine, name: str, call: Call, position: int) -> None:
    keyword = "condition" if name == "where" else "mask"
    for guard, dtype in _dtypes(m, call.argument(position, keyword), "integer", "float"):
        if (name, dtype.name) != ("where", "uint8"):
            m.emit(MaskNotBool(m.scene(call.site), guard, dtype, call.site_of(position, keyword), name))


def _masked(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Tensor):
        _require_a_mask(m, event.name, event.call, 0)


def _masked_by_a_function(m: Machine, event: Called) -> None:
    if len(event.call.values()) > 1:  # `where` alone finds what isn't zero
        _require_a_mask(m, event.name.removeprefix("torch."), event.call, int(event.name != "torch.where"))


def _attended(m: Machine, event: Called) -> None:
    call, layer = event.call, event.receiver
    is_a_layer = isinstance(layer, Layer) and layer.cls is None and layer.kind == "MultiheadAttention"
    masks = [(3, "key_padding_mask"), (5, "attn_mask")] if is_a_layer else [] if layer else [(3, "attn_mask")]
    for position, keyword in masks:
        for guard, dtype in _dtypes(m, call.argument(position, keyword), "integer"):
            m.emit(MaskNotBool(m.scene(call.site), guard, dtype, call.site_of(position, keyword), keyword, True))


def _require_integers(m: Machine, index: Value, written: Site | None, operation: str, site: Site) -> None:
    for guard, dtype in _dtypes(m, index, "float"):
        m.emit(IndexNotInteger(m.scene(site), guard, dtype, written, operation))
    for guard, tensor in cases(m, index, Tensor):
        last = tensor.operation
        if tensor.dtype is UNKNOWN and last and last.name == "/" and not last.is_a_copy:
            floats = KnownDType("floats", (Note(last.site, "`/` gives floats, also for whole numbers"),))
            m.emit(IndexNotInteger(m.scene(site), guard, floats, written, operation, is_a_quotient=True))


def _subscripted(m: Machine, event: Applied) -> None:
    [(index, written)] = event.operands
    _require_integers(m, index, written, "indexing", event.site)


def _indexed(m: Machine, event: Called) -> None:
    call, name = event.call, event.name.rpartition(".")[2]
    if event.name in _LOOK_UP:
        _require_integers(m, call.argument(0, "input"), call.site_of(0, "input"), f"`{name}`", call.site)
    elif isinstance(event.receiver, Tensor):
        _require_integers(m, call.argument(1, "index"), call.site_of(1, "index"), f"`{name}`", call.site)


def _when_of_kind(m: Machine, operand: Value, kind: Kind) -> Guard:
    number = {"float": float, "integer": int, "bool": bool}[kind]
    is_a_number = m.when(operand, lambda each: certainty(isinstance(each, Const) and type(each.value) is number))
    return m.logic.any_of(is_a_number, *(guard for guard, _ in _dtypes(m, operand, kind)))


def _written_back(m: Machine, target: Written, others: Sequence[Value] | None, name: str, site: Site) -> None:
    """With no `others`, the result is a float whatever the operands are."""
    for guard, dtype in _dtypes(m, target[0], "bool", "integer"):
        for kind in reversed(_KINDS[_KINDS.index(_kind(dtype)) + 1 :]):
            is_wider = ALWAYS if others is None else m.logic.any_of(*(_when_of_kind(m, each, kind) for each in others))
            if is_wider != NEVER:
                m.emit(ResultDoesNotFit(m.scene(site), m.logic.both(guard, is_wider), dtype, target[1], name, kind))
                break


def _changed_in_place(m: Machine, event: Called) -> None:
    call = event.call
    if isinstance(event.receiver, Tensor) and not call.passes("rounding_mode") and not call.unseen_keywords:
        others = None if event.name in _GIVE_FLOATS else call.values()
        _written_back(m, (event.receiver, call.site.receiver), others, event.name, call.site)


def _operated(m: Machine, event: Applied) -> None:
    name, site, (own, (other, _)) = event.name, event.site, event.operands
    if name in _BITWISE:
        for guard, dtype in _dtypes(m, own[0], "float"):
            m.emit(OperandRefused(m.scene(site), guard, dtype, own[1], name, "whole numbers"))
    elif name in ("-", "-="):
        for value, written in event.operands:
            for guard, dtype in _dtypes(m, value, "bool"):
                m.emit(OperandRefused(m.scene(site), guard, dtype, written, "-", "numbers"))
    if name in _IN_PLACE and not (name == "-=" and any(_dtypes(m, own[0], "bool"))):
        _written_back(m, own, None if name == "/=" else [other], name, site)


def _computed(m: Machine, event: Called) -> None:
    call = event.call
    if (
        call.passes("dtype")
        or call.unseen_keywords
        or not (event.receiver is None or isinstance(event.receiver, Tensor))
    ):
        return
    written = (
        call.site_of(0, "input") if event.receiver is None else call.site_of(-1) if call.skipped else call.site.receiver
    )
    for guard, dtype in _dtypes(m, event.receiver or call.argument(0, "input"), "bool", "integer"):
        m.emit(OperandRefused(m.scene(call.site), guard, dtype, written, event.name.rpartition(".")[2]))


def register(registry: Registry) -> None:
    registry.on(Applied, _gradient_required, "requires_grad")
    registry.on(Called, _masked, *_MASKED, "where")
    registry.on(Called, _masked_by_a_function, "torch.where", "torch.masked_select", "torch.masked_scatter")
    registry.on(Called, _attended, _ATTENTION, "__call__")
    registry.on(Applied, _subscripted, "index")
    registry.on(Called, _indexed, *_INDEXED, *(f"{each}_" for each in _INDEXED), *_LOOK_UP)
    registry.on(Called, _changed_in_place, *_PROMOTE, *_GIVE_FLOATS)
    registry.on(Applied, _operated, "-", *_BITWISE, *_IN_PLACE)
    registry.on(Called, _computed, *_NEED_FLOATS, *_TAKE_FLOATS_FIRST)

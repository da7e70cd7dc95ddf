"""The methods of a tensor. Most of them are also functions of torch, with the tensor as first argument."""

from __future__ import annotations

from dataclasses import replace

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.logic import NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, NONE, TRUE, UNKNOWN, Const, Value, certainty, options
from torchlint.flow.values.containers import Seq
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import State, publish
from torchlint.library.events import Converted
from torchlint.library.facts.devices import Placement, note_device_use, note_move, off_the_cpu, placement_of
from torchlint.library.facts.dtypes import FLOATS, KnownDType
from torchlint.library.facts.gradients import UNTRACKED, Gradient, Operation, derived
from torchlint.library.facts.lookup import cases, state_of
from torchlint.library.facts.shapes import ANY_SHAPE, NOT_SCALAR, SCALAR, Shape
from torchlint.library.tensor.arrays import Array, host_data, is_number
from torchlint.library.tensor.autograd import backward, set_requires_grad
from torchlint.library.tensor.conversions import CASTS, MOVES, dtype_argument, read_conversion
from torchlint.library.tensor.devices import as_device, placed_by
from torchlint.library.tensor.dtypes import typed
from torchlint.library.tensor.tensors import (
    ITEM_OF,
    Tensor,
    activated,
    as_mask,
    as_tensors,
    combine,
    copy_of_new_parameter,
    require_tensor,
    shape_of,
    tensor_method,
)

_OPERAND_KEYWORDS = ("other", "mat2", "vec", "index", "src", "mask", "boundaries")


def _indices(m: Machine, tensor: Tensor, shape: Shape, operation: Operation) -> Tensor:
    dtype = KnownDType("int64", (Note(operation.site, "this gives int64 indices"),))
    return Tensor(m, m.narrow(tensor.placement), shape, dtype, UNTRACKED, operation)


def _convert(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    conversion = read_conversion(m, name, call)
    if name == "cpu":
        note_device_use(m, tensor.placement)
    elif conversion.device is not NONE:
        note_move(m, tensor.placement)
    dtype = dtype_argument(m, name, call, m.narrow(tensor.dtype))
    placement = placed_by(m, call, conversion.device, "moved to {}", m.narrow(tensor.placement), dtype)
    publish(m, Converted(name, tensor, conversion, call, placement))
    copies = _copies(m, tensor, placement, dtype)
    before = m.narrow(tensor.gradient)
    copied = m.replace(derived(m, call.site, before), lambda each: _noting(each, before, call))
    gradient = m.either(copies, copied, _if_copied_or_not(m, before))
    gradient = m.either(m.when(dtype, _is_integral), UNTRACKED, gradient)
    operation = tensor.operation and tensor.operation.copied
    copy = copy_of_new_parameter(tensor.operation, call.site.receiver, call.site) if tensor.is_parameter else None
    if copy and copies == NEVER:  # `nn.Parameter(...).float()` is still that parameter
        return Tensor(m, placement, tensor.shape, dtype, gradient, tensor.operation, is_parameter=True)
    return Tensor(m, placement, tensor.shape, dtype, gradient, copy or operation)


def _is_integral(dtype: Value) -> Guard:
    return certainty(isinstance(dtype, KnownDType) and dtype.name.startswith(("int", "uint", "bool")))


def _copies(m: Machine, tensor: Tensor, placement: Value, dtype: Value) -> Guard:
    """When a conversion is known to make a new tensor. One that has nothing to do gives the same tensor back."""
    was_on_the_cpu = m.logic.any_of(
        *(g for g, each in cases(m, tensor.placement, Placement) if each.place.kind == "cpu")
    )
    targets = [(guard, each.place) for guard, each in cases(m, placement, Placement)]  # or a dtype, which copies too
    leaves = m.logic.any_of(*(m.logic.both(guard, off_the_cpu(m, place)) for guard, place in targets))
    casts = [
        m.logic.both(one, other)
        for one, old in cases(m, tensor.dtype, KnownDType)
        for other, new in cases(m, dtype, KnownDType)
        if old.name != new.name
    ]
    return m.logic.any_of(m.logic.both(was_on_the_cpu, leaves), *casts)


def _noting(gradient: Value, before: Value, call: Call) -> Value:
    if isinstance(gradient, Gradient) and isinstance(before, Gradient) and before.is_leaf and gradient.is_tracked:
        return replace(gradient, trace=(*gradient.trace, Note(call.site, "this copy is computed from the leaf")))
    return gradient


def _if_copied_or_not(m: Machine, gradient: Value) -> Value:
    return m.replace(gradient, lambda each: UNKNOWN if isinstance(each, Gradient) and each.views_a_leaf else each)


def _to_integers(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    target = str(tensor_method(name).dtype)
    dtype = KnownDType(target, (Note(call.site, f"cast to {target}"),))
    return Tensor(m, m.narrow(tensor.placement), tensor.shape, dtype, UNTRACKED)


def _type_as(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    other = as_tensors(m, call.argument(0, "other"), is_required=True)
    note_device_use(m, placement_of(m, other))
    note_move(m, tensor.placement)
    operation = tensor.operation and tensor.operation.copied
    return Tensor(m, placement_of(m, other), tensor.shape, state_of(m, other, State.DTYPE), operation=operation)


def _type(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    dtype = typed(m, call.argument(0, "dtype"), call.site, UNKNOWN)
    note_move(m, tensor.placement)
    is_a_dtype = all(isinstance(each, KnownDType) for each in options(dtype))  # a legacy type also names a device
    return Tensor(m, m.narrow(tensor.placement), tensor.shape, dtype) if is_a_dtype else UNKNOWN


def _new(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    device = as_device(m, call.named("device"), f".{name}", call)
    dtype = typed(m, call.named("dtype"), call.site, m.narrow(tensor.dtype))
    return Tensor(m, placed_by(m, call, device, "made on {}", m.narrow(tensor.placement)), dtype=dtype)


def _detach(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    return tensor.detach(m, call.site, ".detach()")


def _detach_in_place(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    m.write(tensor, State.GRADIENT, UNTRACKED)
    return tensor


def _requires_grad(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    set_requires_grad(m, tensor, call.argument(0, "requires_grad", TRUE), call.site)
    return tensor


def _backward(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    backward(m, m.narrow(tensor.gradient), tensor.operation, call)
    return NONE


def _numpy(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    return Array(call.site, m.narrow(tensor.dtype), tensor.shape)


def _to_python(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    if name == "size" and not call.values():
        return tensor.sizes(m)
    number = host_data({"item": "builtins.float", "tolist": "builtins.list"}.get(name, "builtins.int"))
    number.excluded = (None,)
    if name == "item":
        ITEM_OF.learn(number, tensor.detach(m, call.site, ".item()"))
    return number


def _is_floating_point(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    return m.replace(
        m.narrow(tensor.dtype), lambda each: Const(each.name in FLOATS) if isinstance(each, KnownDType) else UNKNOWN
    )


def _is_floating_point_function(m: Machine, call: Call) -> Value:
    def answer(given: Value) -> Value:
        return _is_floating_point(m, given, "is_floating_point", call) if isinstance(given, Tensor) else UNKNOWN

    return m.each(call.argument(0, "input"), answer)


def _elementwise(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    operation = Operation(name, call.site)
    if tensor_method(name).dtype == "int64":
        return _indices(m, tensor, tensor.shape, operation)
    if tensor_method(name).is_activation:
        return activated(m, tensor, operation, call)
    result = tensor.computed(m, tensor.shape, operation)
    if "dtype" in call.keywords:
        result.cells[State.DTYPE] = UNKNOWN
    elif tensor_method(name).dtype == "input":
        result.cells[State.DTYPE] = m.narrow(tensor.dtype)
    return as_mask(result) if tensor_method(name).dtype == "bool" else result


def _same_values(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    is_transposed = name in ("t", "transpose", "permute")
    shape = tensor.shape._replace(last=None) if is_transposed else tensor.shape
    if name in ("transpose", "permute") and shape.least_rank < 2 and not shape.is_exact:
        shape = Shape(2)
    result = tensor.view(m, shape, call.site, is_transposed)
    if name in ("contiguous", "pin_memory"):
        result.cells[State.GRADIENT] = _if_copied_or_not(m, m.narrow(tensor.gradient))
    return result


def _fill(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    tensor.overwrite(m, call.site, call.values() if name == "copy_" else [])
    return tensor


def _unsqueeze(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    at = m.constant(call.argument(0, "dim"))
    last = 1 if at in (-1, tensor.shape.rank) and at is not None else None
    return tensor.view(m, tensor.shape.changed_by(1)._replace(last=last), call.site)


def _reshape(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    shape = Shape(min(tensor.shape.least_rank, 1))
    first = call.argument(0, "dtype")
    if name == "view" and ("dtype" in call.keywords or isinstance(typed(m, first, call.site, UNKNOWN), KnownDType)):
        return Tensor(m, m.narrow(tensor.placement), shape)
    if name in ("view", "reshape", "expand", "repeat") and call.positional:
        given = shape_from(m, call.positional, bool(call.unseen_positional))
        shape = (given if name != "repeat" else given._replace(last=None)) if given.is_exact else shape
    elif name.endswith("_as"):
        shape = shape_of(call.argument(0, "other"))
    elif name == "flatten" and not call.values():
        shape = Shape(1, True)
    result = tensor.view(m, shape, call.site, shares_memory=name in ("view", "view_as"))
    if name == "view" and len(call.positional) == 1 and not is_number(first) and not isinstance(first, Seq):
        result.cells[State.DTYPE] = UNKNOWN  # the argument may be a dtype
    return result


def shape_from(m: Machine, sizes: list[Value], may_be_more: bool) -> Shape:
    """Sizes are given one by one, or in a sequence. An unknown one is taken to stand for a dimension at least."""
    if len(sizes) == 1 and isinstance(sizes[0], Seq):
        items, exact = sizes[0].elements(m)
        sizes, may_be_more = list(items), not exact
    elif len(sizes) == 1 and not is_number(sizes[0]):
        return NOT_SCALAR
    if may_be_more:
        return NOT_SCALAR
    last = m.constant(sizes[-1]) if sizes else None
    return Shape(len(sizes), True, last if type(last) is int and last > 0 else None)


def _reduced(m: Machine, tensor: Tensor, name: str, call: Call) -> Shape:
    dimension = call.argument(None if name == "norm" else 0, "dim")
    keeps = m.constant(call.argument(1 if name in ("sum", "mean", "max", "min") else None, "keepdim", FALSE))
    if name == "squeeze" or {"axis", "keepdims"} & call.keywords.keys():
        return Shape(max(tensor.shape.least_rank - 1, 0)) if isinstance(dimension, Const) else ANY_SHAPE
    if keeps is True:
        return tensor.shape._replace(last=None)
    if not call.values():
        return SCALAR
    is_one = type(m.constant(dimension)) is int and keeps is False
    return tensor.shape.changed_by(-1) if is_one else ANY_SHAPE


def _reduce(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    shape, operation = _reduced(m, tensor, name, call), Operation(name, call.site)
    if name == "squeeze":
        return tensor.view(m, shape, call.site)
    if tensor_method(name).dtype == "int64":
        return _indices(m, tensor, shape, operation)
    result = tensor.computed(m, shape, operation)
    if "dtype" in call.keywords:
        result.cells[State.DTYPE] = UNKNOWN
    return as_mask(result) if tensor_method(name).dtype == "bool" else result


def _on_the_same_device(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    operation = Operation(name, call.site)
    if "as_tuple" in call.keywords:
        return UNKNOWN
    return (
        _indices(m, tensor, NOT_SCALAR, operation)
        if tensor_method(name).dtype == "int64"
        else tensor.computed(m, NOT_SCALAR, operation)
    )


def _rank(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    operation, first = Operation(name, call.site), call.argument(0, "dim")
    if name in ("max", "min"):
        if not call.values():
            return tensor.computed(m, SCALAR, operation)
        if not is_number(first) and "dim" not in call.keywords:
            return _with_operands(m, tensor, "maximum", call) if isinstance(as_tensors(m, first), Tensor) else UNKNOWN
    shape = _reduced(m, tensor, name, call) if name in ("max", "min") else NOT_SCALAR
    return _Ranked(m, "tuple", [tensor.computed(m, shape, operation), _indices(m, tensor, shape, operation)])


class _Ranked(Seq):
    __slots__ = ()

    def attribute(self, m: Machine, name: str) -> Value:
        return self.elements(m).items[name == "indices"] if name in ("values", "indices") else UNKNOWN


def _split(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    shape = tensor.shape._replace(least_rank=max(tensor.shape.least_rank, 1), last=None)
    return Seq(m, "tuple", [tensor.view(m, shape, call.site, shares_memory=False)], exact=False)


def _with_operands(m: Machine, tensor: Tensor, name: str, call: Call) -> Value:
    given = [(value, call.site_of(i)) for i, value in enumerate(call.positional)]
    given += [(value, call.site_named(key)) for key, value in call.keywords.items() if key in _OPERAND_KEYWORDS]
    base, is_in_place = name.removesuffix("_"), name.endswith("_")
    spec = tensor_method(base)
    if spec.parameters[:1] == ("dim",) and call.positional:
        given = given[1:]
    if spec.model == "strict":
        given = [(value if is_number(value) else as_tensors(m, value, is_required=True), site) for value, site in given]
    if is_in_place:
        tensor.overwrite(m, call.site, [value for value, _ in given])
    subject = call.site.receiver if call.skipped == 0 else call.site_of(-1)
    result = combine(m, [(tensor, subject), *given], Operation(base, call.site), spec.model == "pointwise", is_in_place)
    if spec.dtype == "input":
        result.cells[State.DTYPE] = m.narrow(tensor.dtype)
    if spec.dtype == "int64":
        return _indices(m, result, result.shape, Operation(base, call.site))
    return tensor if is_in_place else as_mask(result) if spec.dtype == "bool" else result


def _as_a_function(m: Machine, spec: Spec, call: Call) -> Value:
    if "out" in call.keywords or (spec.model == "pointwise" and is_number(call.argument(0))):
        return UNKNOWN
    name, rest = spec.short_name, call.without_first()
    tensors = require_tensor(m, call.argument(0, "input", UNKNOWN), call.site_of(0, "input"), spec.name, call.site)
    return m.each(tensors, lambda each: each.call_method(m, name, rest) if isinstance(each, Tensor) else UNKNOWN)


def register(registry: Registry) -> None:
    registry.method(_convert, "torch.Tensor", *MOVES, *CASTS)
    registry.method(_type_as, "torch.Tensor", "type_as")
    registry.method(_type, "torch.Tensor", "type")
    registry.method(_detach_in_place, "torch.Tensor", "detach_")
    registry.method(_requires_grad, "torch.Tensor", "requires_grad_")
    registry.method(_backward, "torch.Tensor", "backward")
    registry.method(_is_floating_point, "torch.Tensor", "is_floating_point")
    registry.function(_is_floating_point_function, "torch.is_floating_point")
    registry.method(_numpy, "torch.Tensor", "numpy")
    registry.method(_to_python, "torch.Tensor", "item", "tolist", "numel", "dim", "size")
    for model, family in (
        (_to_integers, "integer cast"),
        (_new, "new"),
        (_detach, "detach"),
        (_elementwise, "elementwise"),
        (_same_values, "same values"),
        (_fill, "fill"),
        (_unsqueeze, "unsqueeze"),
        (_reshape, "reshape"),
        (_reduce, "reduction"),
        (_on_the_same_device, "same device"),
        (_rank, "ranking"),
        (_split, "split"),
        (_with_operands, "pointwise"),
        (_with_operands, "strict"),
    ):
        registry.method_family(model, family)
        registry.family(_as_a_function, family)

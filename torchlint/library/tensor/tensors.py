"""Tensors as values, and arithmetic on them."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import cache

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note, Site
from torchlint.flow.logic import ALWAYS, NEVER, Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Elements, Obj, Value, certainty, is_none, options
from torchlint.flow.values.containers import Seq, Slice
from torchlint.flow.values.external import External
from torchlint.flow.values.facts import TYPE, Fact
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import depends_on_specs, spec_of
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import IN_PLACE, Applied, Assigned, Called, Input, Written
from torchlint.library.facts.devices import Placement, is_on_the_cpu, note_device_use, placement_of
from torchlint.library.facts.dtypes import KnownDType, floating_only, outside_autocast, promoted
from torchlint.library.facts.gradients import UNTRACKED, Gradient, Operation, derived, detached, is_grad_enabled
from torchlint.library.facts.lookup import state_of
from torchlint.library.facts.roles import ARGUMENT_OF, HALF_MOVED_TO, IS_MODEL_OUTPUT, IS_TENSOR
from torchlint.library.facts.shapes import ANY_SHAPE, NOT_SCALAR, SCALAR, Shape
from torchlint.library.tensor.arrays import is_number
from torchlint.library.tensor.autograd import accumulate, change_in_place, set_requires_grad, touch_gradients
from torchlint.library.tensor.devices import device_of
from torchlint.library.tensor.dtypes import DType
from torchlint.library.tensor.operands import meet
from torchlint.source import tree

ITEM_OF = Fact["Tensor"]()  # the number that `.item()` gave
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_KEEP_A_MASK = ("~", "&", "|", "^")
_SUBCLASS = re.compile("(?i)tensor|param|variable|buffer")


class Tensor(Obj):
    __slots__ = ("is_parameter", "is_unproven", "may_be_a_lookalike", "operation", "shape")

    is_updated_in_kind = True

    def __init__(
        self,
        m: Machine,
        placement: Value,
        shape: Shape = ANY_SHAPE,
        dtype: Value = UNKNOWN,
        gradient: Value = UNKNOWN,
        operation: Operation | None = None,
        is_parameter: bool = False,
    ) -> None:
        super().__init__(m.path)
        self.cells = {State.PLACEMENT: placement, State.DTYPE: dtype, State.GRADIENT: gradient}
        self.shape = shape
        self.operation = operation
        self.is_parameter = is_parameter
        self.is_unproven = False  # it stands for an unknown value, which only its uses show to be a tensor
        self.may_be_a_lookalike = False  # it is computed from such a value, whose class may only act as a tensor does

    @property
    def placement(self) -> Value:
        return self.cells[State.PLACEMENT]

    @property
    def dtype(self) -> Value:
        return self.cells[State.DTYPE]

    @property
    def gradient(self) -> Value:
        return self.cells[State.GRADIENT]

    def view(self, m: Machine, shape: Shape, site: Site, shares_memory: bool = True) -> Tensor:
        """The same values in another shape."""
        gradient = derived(m, site, m.narrow(self.gradient), is_view=shares_memory)
        operation = self.operation if shares_memory else self.operation and self.operation.copied
        return Tensor(m, m.narrow(self.placement), shape, m.narrow(self.dtype), gradient, operation)

    def computed(self, m: Machine, shape: Shape, operation: Operation) -> Tensor:
        """New values, from this tensor alone."""
        dtype = outside_autocast(m, floating_only(m, m.narrow(self.dtype)))
        return Tensor(
            m, m.narrow(self.placement), shape, dtype, derived(m, operation.site, m.narrow(self.gradient)), operation
        )

    def detach(self, m: Machine, site: Site, name: str) -> Tensor:
        gradient = detached(m, m.narrow(self.gradient), Note(site, f"`{name}` leaves the graph behind"))
        operation = Operation("data", site) if name == ".data" else self.operation
        return Tensor(m, m.narrow(self.placement), self.shape, m.narrow(self.dtype), gradient, operation)

    def attribute(self, m: Machine, name: str) -> Value:
        if name == "device":
            note_device_use(m, self.placement)
            return device_of(m, m.narrow(self.placement), self)
        if name == "is_cuda":
            return m.boolean(m.when(self.attribute(m, "device"), lambda device: _is_cuda(m, device)))
        if name == "dtype":
            return m.replace(
                m.narrow(self.dtype), lambda each: DType(each.name if isinstance(each, KnownDType) else "?")
            )
        if name == "shape":
            return self.sizes(m)
        if name == "requires_grad":
            return m.boolean(m.when(self.gradient, lambda each: _is_tracked(m, each)))
        if name == "grad":
            touch_gradients(m)
        site = m.reading(name) or m.statement
        if name == "data":
            return self.detach(m, site, ".data")
        return self.view(m, self.shape._replace(last=None), site) if name in ("T", "mT") else UNKNOWN

    def sizes(self, m: Machine) -> Value:
        sizes = Symbol()
        TYPE.learn(sizes, "torch.Size")
        return sizes

    def set_attribute(self, m: Machine, name: str, value: Value) -> None:
        if name == "data":
            self.shape = ANY_SHAPE
            for key in (State.PLACEMENT, State.DTYPE):
                m.write(self, key, state_of(m, value, key))
        elif name == "requires_grad":
            set_requires_grad(m, self, value, m.statement)
        elif name == "grad":
            touch_gradients(m)
        publish(m, Assigned(name, self, value, m.statement))

    def compare(self, m: Machine, operator: str, other: Value) -> Guard | None:
        return NEVER if is_none(other) else None

    def is_instance(self, m: Machine, name: str) -> Guard:
        if name.startswith("torch.cuda."):
            return m.logic.both(m.truth(self.attribute(m, "is_cuda")), m.logic.atom())
        may_be_a_subclass = name != "torch.Tensor" and _SUBCLASS.search(name)
        return m.logic.atom() if may_be_a_subclass else certainty(name == "torch.Tensor")

    def type_of(self, m: Machine) -> Value:
        return UNKNOWN if self.is_parameter else External("torch.Tensor")

    def parts(self) -> Iterable[Value]:
        return ()

    def forget(self, m: Machine) -> None:
        if self.is_parameter:
            self.forget_placement(m)
            self.forget_traits(m)

    def forget_placement(self, m: Machine) -> None:
        if self.placement is not UNKNOWN:
            m.write(self, State.PLACEMENT, UNKNOWN)

    def forget_traits(self, m: Machine, *keys: State) -> None:
        for key in keys or (State.DTYPE, State.GRADIENT):
            if self.cells.get(key, UNKNOWN) is not UNKNOWN:
                m.write(self, key, UNKNOWN)

    def identity(self) -> Hashable:
        is_blank = all(each is UNKNOWN for each in self.cells.values()) and not self.is_parameter
        return (Tensor, self.operation and self.operation.name) if is_blank else id(self)

    def merged_with(self, other: Value) -> Value:
        assert isinstance(other, Tensor)
        if other.shape == self.shape:
            return self
        merged = Tensor.__new__(Tensor)
        Obj.__init__(merged, self.born)
        merged.cells, merged.shape = dict(self.cells), Shape(min(self.shape.least_rank, other.shape.least_rank))
        merged.operation, merged.is_parameter, merged.is_unproven = self.operation, False, self.is_unproven
        merged.may_be_a_lookalike = self.may_be_a_lookalike
        return merged

    def elements(self, m: Machine) -> Elements:
        return Elements([self.view(m, self.shape.changed_by(-1), m.statement)], exact=False)

    def item(self, m: Machine, key: Value, site: Site) -> Value:
        keys = _keys(m, key)
        is_data = self.operation is not None and self.operation.name == "data"
        if is_number(key) and (self.shape.rank == 0 or (is_data and not self.shape.least_rank)):
            return UNKNOWN  # `loss.data[0]` is how code for torch 0.3 gets a number
        node = site.node
        own = Input(self.placement, site.at(node.value) if isinstance(node, tree.Subscript) else None)
        self._index_with(m, keys, site)
        for index in keys:
            if isinstance(index, Symbol) and ARGUMENT_OF.of(index) == "model" and IS_TENSOR.holds(index):
                index = Tensor(m, tensor_view(m, index).placement, NOT_SCALAR)
            if least_rank(index) or (_is_a_mask(index) and shape_of(index) != SCALAR):
                where = site.at(node.index) if isinstance(node, tree.Subscript) and len(keys) == 1 else None
                meet(m, "index", [own, Input(placement_of(m, index), where, may_stay_on_cpu=True)], site)
        is_basic = all(isinstance(index, Slice) or is_number(index) for index in keys)
        shape = self.shape._replace(is_exact=self.shape.is_exact and is_basic).changed_by(sum(map(_rank_change, keys)))
        if isinstance(key, Slice) and self.shape.least_rank > 1:
            shape = self.shape
        kept = sum(isinstance(index, Slice) or is_none(index) for index in keys) + max(map(least_rank, keys), default=0)
        shape = Shape(min(kept, 1) if any(map(least_rank, keys)) else kept) if not shape.least_rank and kept else shape
        piece = self.view(m, shape, site, shares_memory=is_basic)
        piece.may_be_a_lookalike = _may_be_a_lookalike(self)
        return piece

    def _index_with(self, m: Machine, keys: Sequence[Value], site: Site) -> None:
        is_alone = isinstance(site.node, tree.Subscript) and len(keys) == 1
        written = site.at(site.node.index) if is_alone and isinstance(site.node, tree.Subscript) else None
        for index in keys:
            if any(isinstance(each, Tensor) for each in options(index)):
                publish(m, Applied("index", [(index, written)], site))

    def set_item(self, m: Machine, key: Value, value: Value) -> None:
        self._index_with(m, _keys(m, key), m.statement)
        self.overwrite(m, m.statement, [value])

    def overwrite(self, m: Machine, site: Site, sources: Sequence[Value]) -> None:
        """An in-place operation."""
        publish(m, Assigned(IN_PLACE, self, UNKNOWN, site))
        change_in_place(m, self, self.operation, site, [gradient_of(m, each) for each in sources])
        self.operation = None

    def operate(self, m: Machine, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
        if is_none(other):
            return None
        sides: Sequence[tree.Node | None] = (None, None)
        match site.node:
            case tree.Binary(left, _, right) | tree.AugAssign(left, _, right) | tree.Compare([left, right]):
                sides = (right, left) if reflected else (left, right)
        operands = [(value, site.at(node) if node else None) for value, node in zip((self, other), sides, strict=True)]
        is_in_place = isinstance(site.node, tree.AugAssign) and not reflected
        if self.dtype is not UNKNOWN:
            publish(m, Applied(f"{operator}=" if is_in_place else operator, operands, site))
        if is_in_place:
            self.overwrite(m, site, [other])
        result = combine(m, operands, Operation(operator, site), is_pointwise=operator != "@", is_in_place=is_in_place)
        if isinstance(site.node, tree.AugAssign) and operator == "+" and SCALAR in (self.shape, shape_of(other)):
            accumulate(m, state_of(m, self if reflected else other, State.GRADIENT), site)
        if is_in_place:
            return self
        if operator in _KEEP_A_MASK and _is_a_mask(self) and (operator == "~" or _is_a_mask(other)):
            return as_mask(result)
        result.may_be_a_lookalike = any(map(_may_be_a_lookalike, (self, other)))
        if self.is_parameter and isinstance(other, Const):
            result.operation = copy_of_new_parameter(self.operation, operands[0][1], site) or result.operation
        return as_mask(result) if operator in _COMPARISONS else result

    def call_method(self, m: Machine, name: str, call: Call) -> Value:
        """Runs a method, or the function of the same name."""
        publish(m, Called(name, call, self))
        spec = tensor_method(name)
        if method := world(m).registry.method_of(spec):
            result = method(m, self, name, call)
            if isinstance(result, Tensor) and result is not self:
                result.may_be_a_lookalike = _may_be_a_lookalike(self)
            if self.is_parameter and isinstance(result, Tensor) and spec.model in ("reshape", "unsqueeze"):
                result.operation = (
                    copy_of_new_parameter(self.operation, call.site.receiver, call.site) or result.operation
                )
            return result
        if name.endswith("_"):
            self.shape, self.operation = ANY_SHAPE, None
            self.forget_traits(m, State.GRADIENT)
        return UNKNOWN if self.is_unproven else result_of_other_operation(m, spec, self, call)


def _keys(m: Machine, key: Value) -> Sequence[Value]:
    return key.elements(m).items if isinstance(key, Seq) and key.kind == "tuple" else [key]


def _may_be_a_lookalike(value: Value) -> bool:
    if isinstance(value, Tensor):
        return value.is_unproven or value.may_be_a_lookalike
    return value is UNKNOWN or (isinstance(value, Symbol) and TYPE.of(value) is None)


def _is_a_mask(value: Value) -> bool:
    return isinstance(value, Tensor) and isinstance(value.dtype, KnownDType) and value.dtype.name == "bool"


def as_mask(tensor: Tensor) -> Tensor:
    assert tensor.operation is not None
    tensor.cells[State.DTYPE] = KnownDType("bool", (Note(tensor.operation.site, "this gives booleans"),))
    tensor.cells[State.GRADIENT] = UNTRACKED
    return tensor


def combine(
    m: Machine, written: Sequence[Written], operation: Operation, is_pointwise: bool, is_in_place: bool = False
) -> Tensor:
    """An operation on several operands, of which some may be numbers."""
    operands = [(as_tensors(m, value), site) for value, site in written if value is not ABSENT and not is_number(value)]
    if not operands:
        return Tensor(m, UNKNOWN)
    values = [value for value, _ in operands]
    inputs = [
        Input(placement_of(m, value), site, is_pointwise and not least_rank(value), value=value)
        for value, site in operands
    ]
    if is_in_place and shape_of(values[0]).rank == 0:  # it can't follow the other operand to its device
        inputs[0] = inputs[0]._replace(may_stay_on_cpu=False)
    shapes = [shape_of(value) for value in values]
    dtypes = [state_of(m, value, State.DTYPE) for value in values]
    dtype = dtypes[0]
    for other, shape in zip(dtypes[1:], shapes[1:], strict=True) if not is_in_place else ():
        is_weak = not (shape.least_rank and shapes[0].least_rank)  # a 0-dim operand doesn't promote
        dtype = m.pair(dtype, other, _if_equal if is_weak else promoted)
    rank = max(each.least_rank for each in shapes)
    if is_pointwise:
        shape = shapes[0] if len(set(shapes)) == 1 else Shape(rank, all(each.is_exact for each in shapes))
    else:
        shape = Shape(2 if operation.name in ("outer", "mm", "bmm") else max(rank - 1, 0))
    gradient = derived(m, operation.site, *(state_of(m, value, State.GRADIENT) for value in values))
    return Tensor(
        m,
        meet(m, operation.name, inputs, operation.site),
        shape,
        outside_autocast(m, floating_only(m, dtype)),
        gradient,
        operation,
    )


def _if_equal(first: Value, second: Value) -> Value:
    return (
        first
        if isinstance(first, KnownDType) and isinstance(second, KnownDType) and first.name == second.name
        else UNKNOWN
    )


def as_tensors(m: Machine, value: Value, is_required: bool = False) -> Value:
    """The value, with a tensor for each unknown that is shown to be one. Where one `is_required`, any unknown is."""

    def convert(option: Value) -> Value:
        if not isinstance(option, Symbol):
            return Tensor(m, UNKNOWN) if is_required and option is UNKNOWN else option
        if is_required and TYPE.of(option) in (None, "torch.Tensor"):
            if any(question == "is instance" for question, _ in option.answers):  # it is one on this path only
                return tensor_view(m, option)
            IS_TENSOR.learn(option)
        is_a_tensor = IS_TENSOR.holds(option) or IS_MODEL_OUTPUT.holds(option) or State.PLACEMENT in option.cells
        return tensor_view(m, option) if is_a_tensor else option

    return m.replace(m.narrow(value), convert)


def tensor_view(m: Machine, symbol: Symbol) -> Tensor:
    """What an unknown value is, if it is a tensor. A part of one is where the whole is."""
    if State.PLACEMENT in symbol.cells:
        converted = Tensor(m, m.narrow(symbol.cells[State.PLACEMENT]), dtype=m.narrow(symbol.cell(State.DTYPE)))
        converted.is_unproven = TYPE.of(symbol) != "torch.Tensor"
        return converted
    holder: Symbol | None = symbol
    while holder is not None and State.AS_TENSOR not in holder.cells:
        holder = holder.parent
    view = m.narrow(holder.cells[State.AS_TENSOR]) if holder else UNKNOWN
    if not isinstance(view, Tensor):
        view = Tensor(m, UNKNOWN)
    elif holder is not symbol:
        shape = NOT_SCALAR if symbol.parent is holder and HALF_MOVED_TO.of(holder) else ANY_SHAPE
        view = Tensor(m, view.placement, shape, gradient=view.gradient, operation=view.operation)
    view.is_unproven = TYPE.of(symbol) != "torch.Tensor"
    return view


def holding(tensor: Tensor, is_tensor: bool = False) -> Symbol:
    """An unknown value that is such a tensor, or has such tensors in it."""
    symbol = Symbol()
    symbol.cells[State.AS_TENSOR] = tensor
    if is_tensor:
        IS_MODEL_OUTPUT.learn(symbol)
    return symbol


def output_of_unseen_model(m: Machine, given: Value, site: Site, operation: str = "model") -> Value:
    """A model is taken to answer on the device that it was asked on, unless that is the CPU: it may move its input."""

    def away(placement: Value) -> Value:
        return (
            placement if isinstance(placement, Placement) and placement.place.kind not in ("cpu", "meta") else UNKNOWN
        )

    if isinstance(given, Symbol):
        given = tensor_view(m, given)
    placement = m.replace(placement_of(m, as_tensors(m, given)), away)
    return (
        UNKNOWN
        if placement is UNKNOWN
        else holding(Tensor(m, placement, operation=Operation(operation, site)), is_tensor=True)
    )


def result_of_other_operation(m: Machine, spec: Spec, first: Value, call: Call) -> Value:
    """What torch computes from a tensor on an accelerator stays there, as does what it computes on the CPU."""
    if not spec.keeps_accelerator or "device" in call.keywords:
        return UNKNOWN
    given = [
        each for value in call.values() for each in (value.elements(m).items if isinstance(value, Seq) else [value])
    ]
    operands = [each for each in (given if isinstance(first, Seq) else [first, *given]) if not is_number(each)]
    tensors = [each for each in operands if isinstance(each, Tensor) and is_on_the_cpu(m, each.placement)]
    if operands and tensors == operands:
        operation = Operation(spec.short_name, call.site)
        return holding(Tensor(m, m.narrow(tensors[0].placement), operation=operation), is_tensor=True)
    return output_of_unseen_model(m, first, call.site, spec.short_name) if isinstance(first, Tensor) else UNKNOWN


def gradient_of(m: Machine, value: Value) -> Value:
    return UNTRACKED if is_number(value) else state_of(m, value, State.GRADIENT)


def shape_of(value: Value) -> Shape:
    """Where it is a tensor or else a constant, such as None, that of the tensor."""
    tensors = [each for each in options(value) if not isinstance(each, Const)]
    shapes = {each.shape if isinstance(each, Tensor) else ANY_SHAPE for each in tensors or options(value)}
    return shapes.pop() if len(shapes) == 1 else Shape(min(each.least_rank for each in shapes))


def least_rank(value: Value) -> int:
    return shape_of(value).least_rank


def _rank_change(index: Value) -> int:
    if isinstance(index, Slice) or (isinstance(index, Const) and index.value is ...):
        return 0
    if is_none(index):
        return 1
    return 0 if least_rank(index) == 1 or isinstance(index, Seq) else -1


def _is_tracked(m: Machine, gradient: Value) -> Guard:
    is_known = isinstance(gradient, Gradient) and gradient.is_tracked is not None and is_grad_enabled(m) == ALWAYS
    return certainty(gradient.is_tracked) if is_known and isinstance(gradient, Gradient) else m.logic.atom()


def _is_cuda(m: Machine, device: Value) -> Guard:
    return m.attribute(device, "type").compare(m, "==", Const("cuda")) or m.logic.atom()


def copy_of_new_parameter(made_by: Operation | None, operand: Site | None, site: Site) -> Operation | None:
    """Marks the result of an operation on a parameter that nothing keeps but, at most, a local variable."""
    if made_by is None or made_by.name != "Parameter" or operand is None:
        return None
    match made_by.site.parent.node, operand.node:
        case tree.Assign([tree.Name(name)]), tree.Name(same) if name == same:
            return Operation("parameter copy", site)
    return Operation("parameter copy", site) if made_by.site == operand else None


def require_tensor(m: Machine, value: Value, written: Site | None, api: str, site: Site) -> Value:
    publish(m, Applied(api, [(value, written)], site, needs_tensors=True))
    return as_tensors(m, value, is_required=True)


def activated(m: Machine, tensor: Tensor, operation: Operation, options: Call) -> Tensor:
    publish(m, Applied(operation.name, [(tensor, None)], operation.site, options))
    result = tensor.computed(m, tensor.shape, operation)
    if "dtype" in options.keywords or len(options.positional) > 1:
        result.cells[State.DTYPE] = UNKNOWN
    return result


@depends_on_specs
@cache
def tensor_method(name: str) -> Spec:
    return spec_of(f"torch.Tensor.{name}")

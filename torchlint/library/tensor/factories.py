"""torch's functions that make tensors."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, TRUE, UNKNOWN, Const, Value, options
from torchlint.flow.values.containers import Seq, elements_of
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.schema import Spec
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import Placed
from torchlint.library.facts.devices import (
    CPU,
    Place,
    Placement,
    default_placement,
    note_move,
    parameter_placement,
    placement_of,
)
from torchlint.library.facts.dtypes import KnownDType, default_dtype
from torchlint.library.facts.gradients import (
    UNTRACKED,
    Gradient,
    GradientFault,
    Operation,
    detached,
    leaf,
    restarted,
    with_fault,
)
from torchlint.library.facts.lookup import state_of
from torchlint.library.facts.shapes import NOT_SCALAR, SCALAR, Shape
from torchlint.library.tensor.arrays import Array, dtype_of_host_data, is_host_data, is_number
from torchlint.library.tensor.autograd import ask_for_gradient
from torchlint.library.tensor.devices import as_device, placed_by
from torchlint.library.tensor.dtypes import typed
from torchlint.library.tensor.generators import GENERATOR, Generator, draw
from torchlint.library.tensor.methods import shape_from
from torchlint.library.tensor.tensors import ITEM_OF, Tensor, as_tensors, shape_of, tensor_view

_MADE_ON_THE_CPU = "made on the CPU, since no `device=` is given"


def _made(
    m: Machine,
    call: Call,
    spec: Spec,
    shape: Shape,
    dtype: Value,
    placement: Value | None = None,
    past: Value = UNTRACKED,
) -> Value:
    """`dtype` and `placement` are what the tensor gets when the call doesn't say. `past` is its values' gradient."""
    if "out" in call.keywords:
        return UNKNOWN
    device = as_device(m, call.named("device"), spec.name, call)
    placement = placement or default_placement(m, call.site, _MADE_ON_THE_CPU, not call.passes("device"))
    if call.passes("device"):  # where that is None, it was for the caller to say
        note_move(m, placement)
    dtype = typed(m, call.named("dtype"), call.site, dtype)
    placement = placed_by(m, call, device, "made on {}", placement, dtype)
    tensor = Tensor(m, placement, shape, dtype, _starting(m, call, past), Operation("made", call.site))
    ask_for_gradient(m, tensor, call.named("requires_grad", FALSE), call.site)
    draw(m, placement, call)
    return tensor


def _starting(m: Machine, call: Call, past: Value) -> Value:
    note = Note(call.site, "this leaf requires a gradient")
    wanted = m.truth(call.named("requires_grad", FALSE))
    return m.either(wanted, m.replace(past, lambda each: restarted(each, note)), past)


def _integers(call: Call) -> KnownDType:
    return KnownDType("int64", (Note(call.site, "this makes int64"),))


def _sized(m: Machine, spec: Spec, call: Call) -> Value:
    if not call.values():
        return UNKNOWN
    shape = shape_from(m, call.positional or [call.named("size")], bool(call.unseen_positional))
    sizes = (size for each in call.positional for size in (each.elements(m).items if isinstance(each, Seq) else [each]))
    is_a_placeholder = any(m.constant(size) == 0 for size in sizes)  # it is empty, and will be replaced
    placement = UNKNOWN if is_a_placeholder or _is_a_probe(m, call) else None
    return _made(m, call, spec, shape, default_dtype(m, call.site), placement)


def _is_a_probe(m: Machine, call: Call) -> bool:
    """A method that is given nothing makes one sample up, to measure or test its module while that is still new."""
    method = m.frame.function
    if method is None or m.frame.caller or world(m).model_entry is None or m.constant(call.argument(0)) != 1:
        return False
    return all(each.default for each in method.syntax.parameters[1:])


def _shaped(m: Machine, spec: Spec, call: Call) -> Value:
    position = -1 if spec.short_name == "randint" else 0  # its bounds come first, and the lower one may be left out
    size = call.keywords.get("size") or (call.positional[position] if call.positional else UNKNOWN)
    shape = shape_from(m, [size], False) if isinstance(size, Seq) else NOT_SCALAR
    dtype = _integers(call) if spec.short_name == "randint" else _dtype_of_fill(m, call.argument(1, "fill_value"), call)
    return _made(m, call, spec, shape, dtype)


def _dtype_of_fill(m: Machine, fill: Value, call: Call) -> Value:
    def inferred(value: Value) -> Value:
        if not isinstance(value, Const) or not isinstance(value.value, int | float):
            return UNKNOWN
        if isinstance(value.value, float):
            return default_dtype(m, call.site)
        name = "bool" if isinstance(value.value, bool) else "int64"
        return KnownDType(name, (*value.trace, Note(call.site, f"so this makes {name}")))

    return m.replace(m.narrow(fill), inferred)


def _ranked(m: Machine, spec: Spec, call: Call) -> Value:
    is_whole = spec.short_name == "randperm" or all(
        type(m.constant(each)) is int for each in call.positional or [UNKNOWN]
    )
    counts = spec.short_name in ("arange", "randperm")
    dtype = (_integers(call) if is_whole else UNKNOWN) if counts else default_dtype(m, call.site)
    return _made(m, call, spec, Shape(spec.rank or 0, True), dtype)


def _like(m: Machine, spec: Spec, call: Call) -> Value:
    model = as_tensors(m, call.argument(0, "input"), is_required=True)
    return _made(m, call, spec, shape_of(model), state_of(m, model, State.DTYPE), placement_of(m, model))


def _from_data(m: Machine, spec: Spec, call: Call) -> Value:
    data = as_tensors(m, call.argument(0, "data"))
    if is_host_data(data) or (spec.short_name == "tensor" and _is_a_constructors_setting(m, data)):
        return _made(
            m, call, spec, _shape_of_data(m, data), _dtype_of_data(m, data, call), past=_past_of_data(m, data, call)
        )
    past = state_of(m, data, State.GRADIENT)
    past = (
        detached(m, past, Note(call.site, "this copy leaves the graph behind"))
        if spec.short_name == "tensor"
        else UNKNOWN
    )
    # A tensor keeps its device.
    return _made(m, call, spec, shape_of(data), state_of(m, data, State.DTYPE), placement_of(m, data), past)


def _is_a_constructors_setting(m: Machine, data: Value) -> bool:
    """Nothing shows it to be a tensor, and torch warns against giving one to `torch.tensor`."""
    is_building = m.frame.function is not None and m.frame.function.syntax.name == "__init__"
    return is_building and all(
        is_host_data(each) or (type(each) is Symbol and tensor_view(m, each).placement is UNKNOWN)
        for each in options(data)
    )


def _shape_of_data(m: Machine, data: Value, depth: int = 4) -> Shape:
    if isinstance(data, Array):
        return data.shape
    if not isinstance(data, Seq):
        return SCALAR if is_number(data) else Shape()
    items, exact = data.elements(m)
    inner = _shape_of_data(m, items[0], depth - 1) if items and depth else Shape()
    return inner.changed_by(1)._replace(last=len(items) if exact and inner == SCALAR else inner.last)


def _dtype_of_data(m: Machine, data: Value, call: Call) -> Value:
    if isinstance(dtype := dtype_of_host_data(m, data, None), KnownDType):
        return dtype
    kinds, pending = set(), [data]
    for value in pending:
        if isinstance(value, Seq) and value.elements(m).exact and len(pending) < 64:
            pending += value.elements(m).items
        else:
            kinds.add(type(value.value) if isinstance(value, Const) else None)
    if kinds == {int}:
        return _integers(call)
    return default_dtype(m, call.site) if kinds and kinds <= {int, float} else UNKNOWN


def _past_of_data(m: Machine, data: Value, call: Call) -> Value:
    """A number, or a list of 0-dim tensors, brings its values and not their graph."""
    if item := ITEM_OF.of(data):
        return item.gradient
    for value in elements_of(m, data).items if isinstance(data, Seq) else ():
        for _, tensor in m.alternatives(value):
            if isinstance(tensor, Symbol) and m.constant(call.named("requires_grad")) is True:
                item = ITEM_OF.of(tensor)
                if isinstance(item, Tensor) and isinstance(item.gradient, Gradient) and item.gradient.cut:
                    return with_fault(m, UNTRACKED, GradientFault("cut", m.scene(call.site), item.gradient.trace))
            gradient = state_of(m, tensor, State.GRADIENT)
            is_a_loss = (
                isinstance(tensor, Tensor) and tensor.operation is not None and tensor.operation.name.endswith("loss")
            )
            is_tracked = gradient.is_tracked if isinstance(gradient, Gradient) else is_a_loss
            if is_tracked and shape_of(tensor) == SCALAR:
                cut = detached(m, gradient, Note(call.site, "this takes the values, and not their graph"))
                return with_fault(m, cut, GradientFault("cut", m.scene(call.site), getattr(gradient, "trace", ())))
    return UNTRACKED


def _legacy(m: Machine, spec: Spec, call: Call) -> Value:
    """`torch.FloatTensor` and its kin. With no device it is `torch.Tensor`, which follows the defaults."""
    place = Place(spec.device) if spec.device else None
    data = m.narrow(call.argument(0))
    if any(isinstance(each, Tensor) for each in options(data)) or not (place or is_host_data(data)):
        return UNKNOWN
    if place is None:
        placement, dtype = default_placement(m, call.site, "made on the CPU"), default_dtype(m, call.site)
    else:
        is_named = call.site.code.refers_to(spec.name)  # else it is a setting, which chooses the device
        naming_cuda = m.scene(call.site) if place != CPU and is_named else None
        placement = Placement(place, (Note(call.site, f"made on {place}"),), place != CPU or not is_named, naming_cuda)
        publish(m, Placed(placement, call.site, True, naming_cuda))
        dtype = KnownDType(str(spec.dtype), (Note(call.site, f"this makes {spec.dtype}"),))
    shape = _shape_of_data(m, data) if isinstance(data, Seq | Array) else NOT_SCALAR
    return Tensor(m, placement, shape if shape.least_rank else NOT_SCALAR, dtype, _past_of_data(m, data, call))


def _from_numpy(m: Machine, call: Call) -> Value:
    placement = Placement(CPU, (Note(call.site, "a tensor from NumPy is on the CPU"),))
    array = m.narrow(call.argument(0))
    dtype = m.replace(array, lambda each: each.dtype if isinstance(each, Array) else UNKNOWN)
    shape = array.shape if isinstance(array, Array) and array.shape.least_rank else NOT_SCALAR
    return Tensor(m, placement, shape, dtype, UNTRACKED)


def _parameter(m: Machine, call: Call) -> Value:
    data, trains = as_tensors(m, call.argument(0, "data")), call.argument(1, "requires_grad", TRUE)
    gradient = m.either(m.truth(trains), leaf(Note(call.site, "this parameter requires a gradient")), UNTRACKED)
    operation = Operation("Parameter", call.site) if m.constant(trains) is not False else None
    placement = parameter_placement(m, placement_of(m, data))
    ask_for_gradient(m, data, trains, call.site)
    return Tensor(m, placement, shape_of(data), state_of(m, data, State.DTYPE), gradient, operation, is_parameter=True)


def _variable(m: Machine, call: Call) -> Value:
    def wrap(data: Value) -> Value:
        if not isinstance(data, Tensor):
            return data
        ask_for_gradient(m, data, call.named("requires_grad", FALSE), call.site)
        past = detached(m, m.narrow(data.gradient), Note(call.site, "`Variable` leaves the graph behind"))
        gradient = _starting(m, call, past) if len(call.positional) == 1 else UNKNOWN
        return Tensor(m, m.narrow(data.placement), data.shape, m.narrow(data.dtype), gradient)

    return m.replace(as_tensors(m, call.argument(0, default=UNKNOWN), is_required=True), wrap)


def register(registry: Registry) -> None:
    registry.family(_sized, "sized factory")
    registry.family(_shaped, "shaped factory")
    registry.family(_ranked, "ranked factory")
    registry.family(_like, "like factory")
    registry.family(_from_data, "data factory")
    registry.family(_legacy, "legacy type")
    registry.function(Generator, GENERATOR)
    registry.function(_from_numpy, "torch.from_numpy")
    registry.function(_parameter, "torch.nn.Parameter")
    registry.function(_variable, "torch.autograd.Variable")

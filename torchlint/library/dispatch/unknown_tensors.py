"""Unknown values that their uses show to be tensors: an entry point's arguments, and what an unseen model gives."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value
from torchlint.flow.values.containers import Seq, Slice
from torchlint.flow.values.facts import AS_TEXT, IS_ELEMENT, TYPE
from torchlint.flow.values.symbols import Symbol
from torchlint.library.checkpoints.files import entry_read
from torchlint.library.checkpoints.paths import joined_path
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import Converted
from torchlint.library.facts.devices import Conversion, Placement, note_device_use, note_move, with_the_caller
from torchlint.library.facts.roles import (
    ARGUMENT_OF,
    FIELD_NAME,
    HALF_MOVED_TO,
    IS_MODEL_OUTPUT,
    IS_MODULE,
    IS_TENSOR,
    MAY_BE_GPU,
    MAY_BE_PACKED,
)
from torchlint.library.facts.shapes import NOT_SCALAR
from torchlint.library.nn.modules import owner_of
from torchlint.library.tensor.arrays import is_number
from torchlint.library.tensor.conversions import CASTS, MOVES
from torchlint.library.tensor.tensors import Tensor, as_tensors, holding, tensor_method, tensor_view
from torchlint.source import tree
from torchlint.source.uses import is_discarded

_IN_THE_MODELS_DTYPE = ("last_hidden_state", "pooler_output")
_OUTPUTS = ("logits", "loss", *_IN_THE_MODELS_DTYPE)
_PARAMETERS = ("weight", "bias")


def _is_a_tensor(symbol: Symbol) -> bool:
    """One that belongs to a known module is left to that module."""
    return (IS_TENSOR.holds(symbol) or IS_MODEL_OUTPUT.holds(symbol)) and not owner_of(symbol)


def _is_given_to_a_module(symbol: Symbol) -> bool:
    return ARGUMENT_OF.of(symbol) in ("model", "method") and TYPE.of(symbol) in (None, "?", "torch.Tensor")


def _holder(symbol: Symbol) -> Symbol | None:
    current: Symbol | None = symbol
    while current is not None and State.AS_TENSOR not in current.cells:
        current = current.parent
    return current


def named(m: Machine, part: Symbol, name: str) -> None:
    """An attribute or an entry. Each of an argument's may be on a device of its own."""
    if FIELD_NAME.of(part) is not None:
        return
    FIELD_NAME.learn(part, name)
    holder = _holder(part)
    if holder is None:
        return
    role, placement = ARGUMENT_OF.of(holder), tensor_view(m, holder).placement
    if role and isinstance(placement, Placement):
        is_parameter = name in _PARAMETERS and part.parent is not None and name in part.parent.cells
        ARGUMENT_OF.learn(part, role)
        part.cells[State.AS_TENSOR] = Tensor(
            m, with_the_caller(m, placement.trace[0], *([MAY_BE_GPU] if is_parameter else []))
        )
    elif name in _OUTPUTS and part.parent is not None and IS_MODEL_OUTPUT.holds(part.parent):
        IS_MODEL_OUTPUT.learn(part)
        if name in _IN_THE_MODELS_DTYPE:
            whole = tensor_view(m, part.parent)
            part.cells[State.AS_TENSOR] = Tensor(m, whole.placement, NOT_SCALAR, whole.dtype, whole.gradient)


def attribute(m: Machine, symbol: Symbol, name: str) -> Value | None:
    if name == "shape" and _is_given_to_a_module(symbol) and FIELD_NAME.of(symbol) is None:
        IS_TENSOR.learn(symbol)
    if name in ("device", "is_cuda") and not owner_of(symbol) and State.PLACEMENT not in symbol.cells:
        view = tensor_view(m, symbol)
        if _is_a_tensor(symbol) or (name == "is_cuda" and _holder(symbol)) or _is_given_to_a_module(symbol):
            return view.attribute(m, name)
        note_device_use(m, view.placement)
    if name == "data" and MAY_BE_PACKED.holds(symbol):  # a packed sequence's `data` keeps its graph
        return symbol
    if name in ("shape", "data", "T") and _is_a_tensor(symbol):
        return tensor_view(m, symbol).attribute(m, name)
    return None


def item(m: Machine, symbol: Symbol, key: Value, site: Site) -> Value:
    is_named = isinstance(key, Const) and isinstance(key.value, str)
    is_sliced = isinstance(key, Seq) and any(isinstance(each, Slice) for each in key.elements(m).items)
    if is_sliced and (_is_given_to_a_module(symbol) or IS_MODEL_OUTPUT.holds(symbol)):
        IS_TENSOR.learn(symbol)
    if IS_TENSOR.holds(symbol) and not is_named and not owner_of(symbol):
        return tensor_view(m, symbol).item(m, key, site)
    part = symbol.part(key)
    if isinstance(part, Symbol) and part.parent is symbol:
        entry_read(symbol, key, part)
        if isinstance(key, Const) and is_named and not IS_ELEMENT.holds(symbol):
            named(m, part, str(key.value))
        elif IS_MODEL_OUTPUT.holds(symbol):
            IS_MODEL_OUTPUT.learn(part)
    return part


def operate(m: Machine, symbol: Symbol, operator: str, other: Value, site: Site, reflected: bool) -> Value | None:
    if operator == "/" and AS_TEXT.of(symbol) is not None:
        return joined_path(m, [symbol, other][:: -1 if reflected else 1], site)
    if operator == "@" and isinstance(other, Tensor):
        as_tensors(m, symbol, is_required=True)
    is_open = ARGUMENT_OF.of(symbol) is not None and TYPE.of(symbol) is None and not _is_a_tensor(symbol)
    is_a_setting = _is_given_to_a_module(symbol) and type(other) is Symbol and not _holder(other)
    if is_open and operator in ("+", "-", "*", "/", "%", "**") and (is_number(other) or is_a_setting):
        result = holding(Tensor(m, tensor_view(m, symbol).placement))  # if it is a tensor, it stays on its device
        ARGUMENT_OF.learn(result, "method" if _is_given_to_a_module(symbol) else "helper")
        return result
    if not _is_a_tensor(symbol) or isinstance(other, Seq) or (operator in ("==", "!=") and not IS_TENSOR.holds(symbol)):
        return None
    return tensor_view(m, symbol).operate(m, operator, other, site, reflected)


def method(m: Machine, symbol: Symbol, name: str, call: Call) -> Value | None:
    spec = tensor_method(name)
    if (
        not world(m).registry.method_of(spec)
        or State.PLACEMENT in symbol.cells
        or IS_MODULE.holds(symbol)
        or owner_of(symbol)
    ):
        return None
    is_reinterpreted = name == "view" and not any(
        isinstance(each, Symbol | Seq) or is_number(each) for each in call.values()
    )
    if is_reinterpreted and not _is_a_tensor(symbol):  # an array takes a dtype there
        return None
    is_conversion = name in MOVES or name in CASTS
    is_a_parameter = FIELD_NAME.of(symbol) in _PARAMETERS and _holder(symbol) is symbol
    holds_tensors = _holder(symbol) is not None
    if spec.is_distinctive or "dim" in call.keywords or is_a_parameter or (holds_tensors and name in ("size", "numpy")):
        tensor = as_tensors(m, symbol, is_required=True)
        return tensor.call_method(m, name, call) if isinstance(tensor, Tensor) else None
    if IS_TENSOR.holds(symbol) or (_is_a_tensor(symbol) and not is_conversion):
        return tensor_view(m, symbol).call_method(m, name, call)
    is_a_function_too = spec.model is not None and spec_of(f"torch.{name}").model == spec.model
    if holds_tensors and is_a_function_too and spec.model != "split":  # an array has these too
        return holding(Tensor(m, tensor_view(m, symbol).placement))
    return None


def converted(m: Machine, symbol: Symbol, before: Tensor, conversion: Conversion, call: Call) -> None:
    method = conversion.method
    publish(m, Converted(method, symbol, conversion, call))
    if method == "cpu":
        note_device_use(m, before.placement)
    elif method in MOVES:
        note_move(m, before.placement)
    if call.is_written and State.AS_TENSOR in symbol.cells and is_discarded(*call.site):
        m.write(symbol, State.AS_TENSOR, UNKNOWN)  # some batch objects move in place


def contents_changed(m: Machine, symbol: Symbol) -> None:
    """A container may now hold tensors from elsewhere."""
    is_the_callers = ARGUMENT_OF.of(symbol) is not None and not HALF_MOVED_TO.of(symbol)
    if State.AS_TENSOR in symbol.cells and not IS_TENSOR.holds(symbol) and not is_the_callers:
        m.write(symbol, State.AS_TENSOR, UNKNOWN)


def is_called_as_a_layer(m: Machine, call: Call) -> bool:
    """Whether a module's method calls one of that module's attributes."""
    function = m.frame.function
    match call.site.node:
        case tree.Call(tree.Attribute(tree.Name(receiver))) if (
            function and function.owner and function.syntax.parameters
        ):
            is_in_a_model = world(m).model_entry is not None or bool(world(m).model_calls)
            return is_in_a_model and receiver == function.syntax.parameters[0].name
    return False

"""What a loop believes of its batches: if it moves one part, they arrive on the CPU, and the other parts stay there."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.facts import IS_ELEMENT
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.world import State, publish, world
from torchlint.library.events import UNSEEN_MODEL, Combined, Input
from torchlint.library.facts.devices import CPU, Conversion, Placement
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import HALF_MOVED_TO, IS_DEVICE, IS_MODULE, IS_TENSOR
from torchlint.library.facts.shapes import NOT_SCALAR
from torchlint.library.facts.unseen_code import leaves_placing_to_a_framework
from torchlint.library.tensor.tensors import Tensor, tensor_view
from torchlint.library.tensor.unseen_results import accelerated, placement_of_data
from torchlint.source import tree


def part_moved(m: Machine, part: Symbol, conversion: Conversion, placement: Value, call: Call) -> None:
    batch = part.parent
    if batch is None or not IS_ELEMENT.holds(batch) or IS_TENSOR.holds(batch) or State.PLACEMENT in batch.cells:
        return
    if not _brings_it_to_a_device(conversion) or leaves_placing_to_a_framework(m.code(call.site.source)):
        return
    known = cases(m, tensor_view(m, batch).placement, Placement)
    if not world(m).keeps_data_on_a_device and all(each.place.kind == "caller" for _, each in known):
        note = Note(call.site, "this part of the batch is moved, and the rest stays where the loop got it")
        m.overwrite(batch, State.AS_TENSOR, Tensor(m, Placement(CPU, (note,)), NOT_SCALAR))
    for _, place in conversion.targets:  # a loop that only casts its batches would leave them on the CPU
        if place.symbol:
            IS_DEVICE.learn(place.symbol)
    HALF_MOVED_TO.learn(batch, placement)


def given_to_unseen_code(m: Machine, callee: Symbol, call: Call) -> None:
    """The part that stayed goes first into what may be a model, or beside a model's output into what is a loss."""
    stayed = [i for i, each in enumerate(call.positional[:2]) if isinstance(each, Symbol) and _is_left_over(each)]
    if not stayed or not isinstance(call.site.node, tree.Call):
        return
    part = call.positional[position := stayed[0]]
    left = Input(placement_of_data(m, part), call.site_of(position))
    if position == 0:
        assert isinstance(part, Symbol)
        model = Input(HALF_MOVED_TO.of(part.parent) or UNKNOWN, call.site.at(call.site.node.func), False, True, callee)
        publish(m, Combined(UNSEEN_MODEL, [model, left], call.site))
    elif len(call.values()) == 2 and not IS_MODULE.holds(callee):
        output = Input(accelerated(m, placement_of_data(m, call.positional[0])), call.site_of(0))
        if any(_is_a_models(each) for _, each in m.alternatives(call.positional[0])):
            publish(m, Combined("loss", [output, left], call.site))


def _is_left_over(part: Symbol) -> bool:
    return HALF_MOVED_TO.of(part.parent) is not None


def _is_a_models(output: Value) -> bool:
    """Anything computed will do, but not the half that was moved: a model may take its second input as it comes."""
    return isinstance(output, Tensor) or (isinstance(output, Symbol) and State.PLACEMENT not in output.cells)


def _brings_it_to_a_device(conversion: Conversion) -> bool:
    """A move to another tensor's device shows only that the two may differ."""
    places = [place for _, place in conversion.targets if place.kind != "cpu"]
    return bool(places) and all(each.is_with_the_model and not _is_a_siblings(each.symbol) for each in places)


def _is_a_siblings(device: Symbol | None) -> bool:
    while device is not None and not IS_ELEMENT.holds(device):
        device = device.parent
    return device is not None

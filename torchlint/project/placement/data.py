"""Where a tensor is, or which device an expression names, from all that it may be computed from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from torchlint.library.core.schema import Spec
from torchlint.library.core.specs import spec_of
from torchlint.library.facts.devices import ACCELERATORS
from torchlint.library.tensor.conversions import CASTS, MOVES
from torchlint.library.tensor.tensors import tensor_method
from torchlint.project.placement.holders import (
    comes_with_a_module,
    is_given_to_forward,
    is_held,
    is_in_a_module,
    is_of_a_tensor,
)
from torchlint.project.placement.loaders import gives_batches_on_the_cpu, is_a_transform
from torchlint.project.placement.models import Models, is_a_dtype
from torchlint.project.placement.options import option_defaults
from torchlint.project.placement.runs import first_input, gives_data_in_place, model_run
from torchlint.project.slicing import members
from torchlint.project.slicing.backward import Origin, Slicer, returned
from torchlint.project.slicing.calls import functions_called, is_a_method_of_torch
from torchlint.project.slicing.flows import ANY, Field, Flow, argument
from torchlint.source import tree

_MAX_FLOWS = 120
_MAX_NESTING = 4
_NO_TENSORS = frozenset(map(Field, ("shape", "ndim", "requires_grad", "is_cuda")))
_GIVE_HOST_DATA = ("cpu", "numpy", "tolist", "item")
_GIVE_NUMBERS = ("size", "dim", "numel")
_MAKE_FROM_NOTHING = ("sized factory", "shaped factory", "ranked factory", "data factory", "legacy type", "array")


@dataclass
class Whereabouts:
    """Each list has the places in the code that show it, for some way to the expression."""

    on_a_device: list[Flow] = field(default_factory=list)
    with_a_module: list[Flow] = field(default_factory=list)  # wherever the holder of a module keeps that
    on_the_cpu: list[Flow] = field(default_factory=list)
    made: list[Flow] = field(default_factory=list)  # those of them that make a tensor, and name no device
    batches: list[Flow] = field(default_factory=list)  # of a loader, on the CPU
    unknown: list[Flow] = field(default_factory=list)
    # Those of them that a module gets beside its input, or makes on the device of another tensor.
    likely_with_a_module: list[Flow] = field(default_factory=list)
    models: list[Models] = field(default_factory=list)  # whose output it may be
    inputs: list[Flow] = field(default_factory=list)  # of those that were moved
    may_have_moved: bool = False  # to a device that can't be told
    is_a_dtype: bool = False
    may_be_a_scalar: bool = False

    def off_the_cpu(self, origins: list[Flow]) -> list[Flow]:
        """Those of these whose callers don't also bring something from the CPU."""
        others = [*self.on_the_cpu, *self.batches]
        return [each for each in origins if all(each.is_independent_of(other) for other in others)]

    def left_on_the_cpu(self, origins: list[Flow]) -> list[Flow]:
        """Those of these whose callers bring nothing that may be elsewhere."""
        others = [*self.on_a_device, *self.with_a_module, *self.unknown]
        return [each for each in origins if all(each.is_independent_of(other) for other in others)]


def locate(slicer: Slicer, start: Flow, is_a_device: bool = False, depth: int = _MAX_NESTING) -> Whereabouts:
    """With `is_a_device` the expression is the argument of a move, so a string or a number may name a device."""
    return _Search(slicer, is_a_device, depth).run(start)


class _Search:
    def __init__(self, slicer: Slicer, is_a_device: bool, depth: int) -> None:
        self._slicer = slicer
        self._is_a_device = is_a_device
        self._depth = depth
        self._found = Whereabouts()

    def run(self, start: Flow) -> Whereabouts:
        seen = {start}
        for flow in (pending := [start]):
            if len(seen) > _MAX_FLOWS or not self._depth or not self._slicer.has_steps:
                return Whereabouts(unknown=[flow])
            for each in (
                each for origin in self._slicer.origins(flow, self._is_summarized) for each in self._operands(origin)
            ):
                if each not in seen:
                    seen.add(each)
                    pending.append(each)
        return self._found

    def _operands(self, origin: Origin) -> Iterator[Flow]:
        """Notes what an origin shows, and gives the expressions whose place it shares."""
        (flow, library), found = origin, self._found
        if is_a_dtype(origin):
            found.is_a_dtype = True
            return
        if _NO_TENSORS.intersection(flow.part):
            return
        if flow.site.method in MOVES and not is_of_a_tensor(flow.part):  # a setting of what was moved
            found.unknown.append(flow)
            return
        match flow.node:
            case tree.Constant() | tree.FString() | tree.Call(tree.Attribute(tree.Constant(), "format")):
                self._constant(flow)
            case tree.Binary(left, _, right) | tree.AugAssign(left, _, right) | tree.Compare([left, right]):
                yield from (flow.at(left, flow.part[-1:] and (ANY,)), flow.at(right, flow.part[-1:] and (ANY,)))
            case tree.Unary(_, operand):
                yield flow.at(operand, ())
            case tree.Call() if library:
                yield from self._library_call(flow, spec_of(library))
            case tree.Call():
                yield from self._other_call(flow)
            case tree.Parameter() if comes_with_a_module(self._slicer, flow):
                yield from self._held(flow)
            case tree.Parameter(_, _, tree.Expr() as annotation) if self._is_a_device and not flow.part:
                is_a_setting = flow.site.at(annotation).code.refers_to("torch.device")
                (found.on_a_device if is_a_setting else found.unknown).append(flow)
            case _:
                found.unknown.append(flow)
                found.likely_with_a_module += [flow] if is_given_to_forward(self._slicer, flow) else []

    def _constant(self, flow: Flow) -> None:
        node = getattr(getattr(flow.node, "func", None), "value", flow.node)
        value = next(iter(node.parts), None) if isinstance(node, tree.FString) else getattr(node, "value", None)
        if self._is_a_device and not flow.part and value == "cpu":
            self._found.on_the_cpu.append(flow)
            is_a_fallback = any(each.refers_to("torch.cuda.is_available") for each in flow.site.tests)
            self._found.on_a_device += [flow] if is_a_fallback else []
        elif self._is_a_device and not flow.part and str(value).startswith(ACCELERATORS):
            self._found.on_a_device.append(flow)
        elif self._is_a_device and value is not None:
            self._found.unknown.append(flow)

    def _moved(self, call: Flow, target: tree.Expr) -> bool:
        """Notes where this puts the data. False if it names no device."""
        found = self._found
        there = locate(self._slicer, call.at(target, ()), True, self._depth - 1)
        is_left_open = self._slicer.stays_local and there.unknown and not there.is_a_dtype
        asked_for = [
            each for each in there.on_the_cpu if isinstance(each.site.parent.node, tree.Argument) and each.crossings()
        ]
        asked_for = [each for each in asked_for if not each.site.tests]  # else it is a fallback
        if any(all(each.is_independent_of(other) for other in asked_for) for each in there.on_a_device) or is_left_open:
            found.on_a_device.append(call)
        elif there.with_a_module and not there.on_a_device:
            found.with_a_module.append(call)
        elif (there.on_the_cpu or there.batches) and not there.on_a_device:
            found.on_the_cpu.append(call)
        elif there.is_a_dtype or not there.unknown:  # None leaves it where it is
            return False
        else:
            found.unknown.append(call)
            found.may_have_moved = True
            follows_a_tensor = getattr(target, "name", None) == "device" and call.site.method not in MOVES
            found.likely_with_a_module += [call] if follows_a_tensor and is_in_a_module(self._slicer, call.site) else []
        return True

    def _library_call(self, call: Flow, spec: Spec) -> Iterator[Flow]:
        found, node = self._found, call.node
        first = argument(node, spec.name == "torch.einsum", next(iter(spec.parameters), "input"))
        first = first or next((each.value for each in getattr(node, "arguments", ()) if each.keyword), None)
        if spec.makes == "batches" and call.part[:1] == (ANY,):
            (found.batches if gives_batches_on_the_cpu(self._slicer, call) else found.unknown).append(call)
        elif spec.name == "torch.device" and first:
            yield call.at(first, ())
        elif spec.needs_gpu or spec.device in ACCELERATORS or _is_an_accelerators(call, spec):
            found.on_a_device.append(call)
        elif (
            spec.name.startswith("torch.") and (target := argument(node, None, "device")) and self._moved(call, target)
        ):
            return
        elif spec.model in _MAKE_FROM_NOTHING or spec.name == "torch.from_numpy" or spec.gives == "host data":
            found.on_the_cpu.append(call)
            found.made += [call] if spec.name.startswith("torch.") and spec.model != "data factory" else []
        elif spec.name == "torch.nn.Parameter" or (spec.layer and call.field_name in ("weight", "bias")):
            yield from self._held(call)
        elif first and (spec.keeps_accelerator or spec.device == "input" or spec.name == "torch.autograd.Variable"):
            found.may_be_a_scalar |= spec.model in ("reduction", "ranking", "loss")
            yield call.at(first, (ANY,) if spec.model == "join" else ())
        elif spec.gives != "number" and spec.name != "builtins.len":
            found.unknown.append(call)

    def _other_call(self, call: Flow) -> Iterator[Flow]:
        found, node = self._found, call.node
        assert isinstance(node, tree.Call)
        name, receiver = getattr(node.func, "name", ""), getattr(node.func, "value", node.func)
        target = argument(node, 0 if name in ("to", "type_as") else None, "device")
        if name in _GIVE_HOST_DATA:
            found.on_the_cpu.append(call)
        elif name in ACCELERATORS:
            found.on_a_device.append(call)
        elif name in ("to", "type_as") or name in CASTS or name in ("eval", "train", "parameters", "requires_grad_"):
            if not (target and self._moved(call, target)):
                yield call.at(receiver, ())
        elif (
            name == "type"
            and (given := argument(node, 0))
            and any(map(is_a_dtype, self._slicer.origins(call.at(given, ()))))
        ):
            yield call.at(receiver, ())
        elif name in ("parse_args", "parse_known_args") and self._is_a_device and call.part:
            defaults = option_defaults(call)
            found.on_a_device += [call] if defaults and _names_a_device(self._slicer, defaults) else []
            found.unknown.append(call)
        elif tensor_method(name).model and name not in _GIVE_NUMBERS:
            found.may_be_a_scalar |= tensor_method(name).model in ("reduction", "ranking")
            if not (target and self._moved(call, target)):
                yield call.at(receiver, ())
        elif is_a_transform(self._slicer, call.at(node.func, ())):
            yield from first_input(call)
        elif name not in _GIVE_NUMBERS:
            yield from self._output(call)

    def _output(self, call: Flow) -> Iterator[Flow]:
        """What a model gives is where the model and its input are, unless its code brings that back."""
        slicer, node = self._slicer, call.node
        assert isinstance(node, tree.Call)
        self._found.unknown.append(call)
        if made := members.classes_made(slicer, call.at(node, ())):
            if all(members.ancestry(slicer, each).is_a_module for each in made) and is_of_a_tensor(call.part):
                yield from self._held(call)
            return
        run = model_run(slicer, call)
        if run is None:
            return
        self._found.models.append(run.models)
        if changing := [each for each in run.code if not gives_data_in_place(each)]:
            results = (value for each in changing for value in returned(call, each) if not run.models.others)
            yield from (each for each in results if isinstance(each, Flow))
        elif any(not each.part for each in run.models.moves):
            yield run.model
            self._found.inputs += [] if run.models.wrappers else first_input(call)
        elif is_held(slicer, run.model.site):
            yield from self._held(call)
        else:
            yield from first_input(call)

    def _held(self, part: Flow) -> Iterator[Flow]:
        """A part of the module whose method this is in. If the slice has come in from outside, it goes on there."""
        slicer = self._slicer
        outside = [index for index, each in enumerate(part.calls) if not is_in_a_module(slicer, each)]
        if not is_in_a_module(slicer, part.site):
            self._found.unknown.append(part)
        elif not outside:
            self._found.with_a_module.append(part)
        else:
            call = part.to(part.calls[outside[-1]], (), part.calls[: outside[-1]])
            run = model_run(slicer, call)
            self._found.unknown.append(part)
            if run and any(not each.part for each in run.models.moves):
                self._found.models.append(run.models)
                yield run.model

    def _is_summarized(self, call: Flow) -> bool:
        """A module's method that leaves data in place needn't be read."""
        if not call.site.method or is_a_method_of_torch(self._slicer, call):
            return False
        functions = functions_called(self._slicer, call)
        return all(each and is_in_a_module(self._slicer, each) and gives_data_in_place(each) for each in functions)


def _is_an_accelerators(call: Flow, spec: Spec) -> bool:
    return spec.name == "accelerate.Accelerator" and call.field_name == "device"


def _names_a_device(slicer: Slicer, defaults: list[Flow]) -> bool:
    found = (locate(slicer, each, True, 1) for each in defaults)
    return any(each.on_a_device or each.on_the_cpu for each in found)

"""Arguments that torch takes only from the CPU."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Event, Site
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.facts import MADE_BY
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.events import Called
from torchlint.library.facts.devices import Placement, off_the_cpu, placement_of
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.roles import ARGUMENT_OF, FIELD_NAME
from torchlint.library.tensor.tensors import Tensor, tensor_view


class CpuTensorNeeded(Event):
    guard: Guard
    placement: Placement
    written: Site | None


class RngStateRestored(CpuTensorNeeded):
    pass


def _require_on_the_cpu(m: Machine, call: Call, position: int, name: str, kind: type[CpuTensorNeeded]) -> None:
    def tensor(given: Value) -> Value:
        view = tensor_view(m, given) if isinstance(given, Symbol) else given
        may_be_a_list = (
            isinstance(view, Tensor) and view.is_unproven and view.operation and view.operation.name == "model"
        )
        is_one_of_several = isinstance(given, Symbol) and ARGUMENT_OF.of(given.parent) and not FIELD_NAME.of(given)
        return UNKNOWN if may_be_a_list or is_one_of_several else view

    tensors = m.replace(m.narrow(call.argument(position, name)), tensor)
    for guard, placement in cases(m, placement_of(m, tensors), Placement):
        away = m.logic.both(guard, off_the_cpu(m, placement.place))
        m.emit(kind(m.scene(call.site), away, placement, call.site_of(position, name)))


def _packed(m: Machine, event: Called) -> None:
    _require_on_the_cpu(m, event.call, 1, "lengths", CpuTensorNeeded)


def _rng_state_set(m: Machine, event: Called) -> None:
    if event.receiver is None or MADE_BY.of(event.receiver) == "torch.Generator":
        _require_on_the_cpu(m, event.call, 0, "new_state", RngStateRestored)


def register(registry: Registry) -> None:
    registry.on(Called, _packed, "torch.nn.utils.rnn.pack_padded_sequence")
    registry.on(
        Called,
        _rng_state_set,
        "torch.set_rng_state",
        "torch.cuda.set_rng_state",
        "torch.cuda.set_rng_state_all",
        "set_state",
    )

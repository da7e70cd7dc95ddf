"""`DataParallel` and `DistributedDataParallel`, which hide the model that they wrap."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.logic import Guard
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value, certainty, options
from torchlint.flow.values.external import External
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State, publish
from torchlint.library.events import Called, Read
from torchlint.library.facts.devices import UNSEEN, Placement
from torchlint.library.nn.attributes import module_lacks
from torchlint.library.nn.wrappers import Wrapper, wrapped_argument
from torchlint.library.tensor.unseen_results import model_output
from torchlint.library.training.staleness import IS_SHARDED

DATA_PARALLEL, DISTRIBUTED = "torch.nn.DataParallel", "torch.nn.parallel.DistributedDataParallel"


class Parallel(Wrapper):
    """It sends the inputs to the model's GPUs itself."""

    __slots__ = ("kind", "unwrapped_when")

    def __init__(self, m: Machine, call: Call, kind: str) -> None:
        super().__init__(m, call.site, wrapped_argument(m, call, "module"), "module")
        self.kind = kind
        self.unwrapped_when: list[Guard] = []

    def lacks(self, name: str) -> bool:
        return module_lacks(name, self.kind)

    def member(self, m: Machine, name: str) -> Value | None:
        if name == "module":
            self.unwrapped_when.append(m.path)
        return super().member(m, name)

    def type_of(self, m: Machine) -> Value:
        return External(self.kind)

    def is_instance(self, m: Machine, name: str) -> Guard:
        return certainty(name == self.kind) if name in (DATA_PARALLEL, DISTRIBUTED) else super().is_instance(m, name)

    def has_attribute(self, m: Machine, name: str) -> Guard:
        return certainty(name in self.cells or not self.lacks(name))

    def inherited_attribute(self, m: Machine, name: str) -> Value:
        publish(m, Read(name, m.reading(name), self))
        return super().inherited_attribute(m, name) if self.lacks(name) else UNKNOWN

    def library_method(self, m: Machine, name: str, call: Call) -> Value:
        return UNKNOWN if name in ("no_sync", "join") else super().library_method(m, name, call)

    def forward(self, m: Machine, call: Call) -> Value:
        return model_output(m, call, self.first_placement(m))


def synchronizes(model: Value) -> bool:
    """Whether a backward pass through it waits for the other processes."""
    if isinstance(model, Parallel) and model.kind == DISTRIBUTED:
        return True
    return IS_SHARDED.holds(model) or (isinstance(model, Wrapper) and any(map(synchronizes, options(model.wrapped))))


def _distributed(m: Machine, call: Call) -> Value:
    wrapper = Parallel(m, call, DISTRIBUTED)
    publish(m, Called("__init__", call, wrapper))
    return wrapper


def _data_parallel(m: Machine, call: Call) -> Value:
    wrapper = Parallel(m, call, DATA_PARALLEL)

    def maybe_moved(placement: Value) -> Value:  # with a single GPU, the wrapper moves the model there
        if isinstance(placement, Placement) and placement.place.kind == "cpu":
            return UNKNOWN if placement.chosen else Placement(UNSEEN, ())
        return placement

    for _, member, _ in wrapper.members(m):
        m.write(member, State.PLACEMENT, m.replace(member.cells[State.PLACEMENT], maybe_moved))
    return wrapper


def register(registry: Registry) -> None:
    registry.function(_distributed, DISTRIBUTED)
    registry.function(_data_parallel, DATA_PARALLEL)

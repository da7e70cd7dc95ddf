"""What libraries do to the project's own functions and blocks."""

from __future__ import annotations

from contextlib import AbstractContextManager

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Value
from torchlint.flow.values.functions import Function
from torchlint.library.core.specs import spec_of
from torchlint.library.core.world import State
from torchlint.library.dispatch.summaries import modules_left_in_place
from torchlint.library.facts.lookup import cases
from torchlint.library.facts.unseen_code import keeps_data_in_place
from torchlint.library.nn.modules import Module
from torchlint.library.tensor import contexts
from torchlint.library.tensor.tensors import Tensor, holding
from torchlint.library.tensor.unseen_results import accelerated, accelerated_argument
from torchlint.library.training.data_loaders import Loader
from torchlint.library.training.unknown_steps import part_in_training, record_unfollowed


def keeps_signature(decorator: str) -> bool:
    return spec_of(decorator).decorator == "transparent"


def decorated(m: Machine, function: Function) -> AbstractContextManager[object]:
    return contexts.decorated(m, function)


def unknown_context(m: Machine, manager: Value, site: Site) -> AbstractContextManager[Value]:
    return contexts.unknown_context(m, manager, site)


def may_run_ahead(generator: Function) -> bool:
    return not part_in_training(*generator.site)[0]


def call_skipped(m: Machine, function: Function, call: Call) -> Value:
    record_unfollowed(m, function, call)
    for given in call.values() if function.syntax.is_generator else ():  # such as one that logs progress
        for _, loader in cases(m, given, Loader):
            loader.start(m)
    given = accelerated_argument(m, call)
    if given is UNKNOWN and function.owner and isinstance(receiver := call.argument(0), Module):
        given = accelerated(m, receiver.placement)
    unmoved = [
        (member, member.placement)
        for module in modules_left_in_place(m, function, call)
        for _, member, _ in module.members(m)
    ]
    UNKNOWN.call(m, call)
    for member, placement in unmoved:
        m.overwrite(member, State.PLACEMENT, placement)
    if given is UNKNOWN or function.syntax.is_generator or not keeps_data_in_place(*function.site):
        return UNKNOWN
    return holding(Tensor(m, given))

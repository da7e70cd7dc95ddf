"""What a check is told. It keeps facts and weak references to modules, and never a tensor."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from ..protocol import Line

if TYPE_CHECKING:
    from .watch import Watch


def unwrapped(module: nn.Module) -> nn.Module:
    """`eval()` on the model inside leaves a wrapper's own flag as it is."""
    if isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return unwrapped(module.module)
    return unwrapped(module._modules["_orig_mod"]) if "_orig_mod" in module._modules else module


class Model:
    """A module that the program calls from outside any other."""

    def __init__(self, module: nn.Module) -> None:
        self.module = weakref.ref(module)
        self.has_parameters = next(nn.Module.parameters(module), None) is not None
        self.calls = 0
        self.mode_dependence: tuple[Line | None, str] | None = None  # a layer that has run as in training

    def parameters(self) -> list[Tensor]:
        module = self.module()
        return [] if module is None else list(nn.Module.parameters(module))


class Optimizer:
    def __init__(self, optimizer: Any, made: Line | None, tick: int) -> None:
        self.optimizer = weakref.ref(optimizer)
        self.made, self.tick = made, tick
        self.steps = 0  # that have begun
        self.line: Line | None = None  # of its latest step
        self.is_stepped_by_user = False
        self.has_closure = False

    def groups(self) -> list[dict[str, Any]]:
        return list(getattr(self.optimizer(), "param_groups", ()))

    def parameters(self) -> list[Tensor]:
        return [each for group in self.groups() for each in group["params"]]

    def trains(self, model: Model) -> bool:
        own = set(map(id, self.parameters()))
        return any(id(each) in own and each.requires_grad for each in model.parameters())


class Call(NamedTuple):
    model: Model
    inputs: Any
    lines: tuple[Line, ...]  # the user's, innermost first
    is_training: bool
    has_grad: bool


class Operation(NamedTuple):
    name: str
    args: Any
    kwargs: Any
    result: Any
    line: Line | None


class Check:
    """One that raises is dropped from the run."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch

    def operation(self, operation: Operation) -> None:
        """Only while the check listens."""

    def before_call(self, call: Call) -> None: ...

    def after_call(self, call: Call, outputs: list[Tensor]) -> None: ...

    def before_backward(self, losses: list[Tensor]) -> None: ...

    def after_backward(self, losses: list[Tensor]) -> None: ...

    def cleared(self) -> None:
        """By an optimizer's or a module's `zero_grad`."""

    def before_step(self, optimizer: Optimizer) -> None: ...

    def gradients_ready(self, optimizer: Optimizer) -> None:
        """Just before the step, or just after one whose closure computes them."""

    def after_step(self, optimizer: Optimizer) -> None: ...

    def group_added(self, parameters: list[Tensor]) -> None:
        """Also by an optimizer's constructor."""

    def parameter_registered(self, module: nn.Module) -> None: ...

    def before_switch(self, module: nn.Module, is_training: bool) -> None: ...

    def loaded(self, module: nn.Module, weights: Any, result: Any) -> None: ...

    def scheduled(self, scheduler: Any) -> None:
        """A scheduler sets the learning rate, when it is made and when it steps."""

    def epoch_began(self, loader: Any) -> None: ...

    def wrapped_in_ddp(self, ddp: nn.Module) -> None: ...

    def conclude(self) -> None: ...

"""Parameters whose gradients DDP waits for in vain."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from .. import frames
from ..protocol import Line
from .events import Call, Check, Optimizer
from .places import is_called_by_user, line_in, listed
from .values import gradient, leaves_of
from .watch import Watch

_PASSES = 50


@dataclass
class _Wrapper:
    ddp: weakref.ref[Any]
    line: Line | None
    is_made_by_user: bool
    is_reducing: bool = False  # a forward pass has prepared it for a backward pass
    missing: dict[str, Line | None] | None = None  # since then; with the lines that made them
    backward: Line | None = None
    trainable: set[str] = field(default_factory=set)


class UnusedUnderDdp(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._wrappers: list[_Wrapper] = []

    def wrapped_in_ddp(self, ddp: nn.Module) -> None:
        if not ddp.find_unused_parameters:
            trainable = {name for name, each in ddp.module.named_parameters() if each.requires_grad}
            wrapper = _Wrapper(weakref.ref(ddp), frames.current_line(), is_called_by_user())
            wrapper.trainable = trainable - set(ddp.parameters_to_ignore)
            self._wrappers.append(wrapper)

    def before_call(self, call: Call) -> None:
        module = call.model.module()
        for wrapper in self._wrappers:
            ddp = wrapper.ddp()
            if ddp is not None and ddp in (module, vars(module)["_modules"].get("_orig_mod")) and call.has_grad:
                self._judge(wrapper)
                wrapper.is_reducing = ddp.require_backward_grad_sync and not ddp.static_graph

    def after_backward(self, losses: list[Tensor]) -> None:
        if self.watch.backward_passes > _PASSES:
            self._wrappers.clear()
        for wrapper in self._wrappers:
            ddp = wrapper.ddp()
            if ddp is None or not wrapper.is_reducing:
                continue
            named = {name: each for name, each in ddp.module.named_parameters() if name in wrapper.trainable}
            missing = {name: each for name, each in named.items() if gradient(each) is None}
            if missing:
                reached = set(map(id, leaves_of(losses)))  # a hook may have taken the gradient away
                missing = {name: each for name, each in missing.items() if id(each) not in reached}
            if len(missing) < len(named):  # one output after another may get its backward pass
                names = [name for name in missing if wrapper.missing is None or name in wrapper.missing]
                wrapper.missing = {name: self._made(ddp.module, name, missing[name]) for name in names}
                wrapper.backward = frames.current_line()

    def _made(self, model: nn.Module, name: str, parameter: Tensor) -> Line | None:
        return line_in(model.get_submodule(".".join(name.split(".")[:-2])), self.watch.origin(parameter).made)

    def after_step(self, optimizer: Optimizer) -> None:
        if len(self.watch.optimizers) == 1:  # else another's backward pass may follow
            for wrapper in self._wrappers:
                self._judge(wrapper)

    def _judge(self, wrapper: _Wrapper) -> None:
        missing, wrapper.missing, wrapper.is_reducing = wrapper.missing, None, False
        if not missing:
            return
        made = next(iter(missing.values()))
        self.watch.tell(
            "ddp-unused-parameter",
            wrapper.line if wrapper.is_made_by_user else made or wrapper.line,
            f"DDP waits for a gradient of {listed(list(missing))}, which the loss doesn't depend on",
            label="the next batch raises RuntimeError",
            help="remove it or freeze it, or pass `find_unused_parameters=True`",
            trace=[(made, "the parameter is made here"), (wrapper.backward, "this backward pass doesn't reach it")],
            severity="error",
        )

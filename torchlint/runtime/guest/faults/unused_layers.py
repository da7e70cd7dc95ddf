"""Layers of the user's model that an optimizer has, and that never get a gradient.

Many do so by design: experts, heads for other tasks, a backbone behind `detach()`. What is left is a layer that no code
reads, one whose result is copied without its history, and one that runs for nothing during a whole program.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from ..protocol import Line
from ..tensors import tensors_in
from .attribute_reads import is_never_read
from .events import Check, Operation, Optimizer
from .places import counted, is_users_class, line_in
from .values import gradient, leaves_of, node_of
from .watch import Watch

_OPERATIONS = 50_000
_CUTS = 64  # each is a walk through the graph
_ENOUGH_STEPS = 3
_COPIES = ("tensor", "new_tensor")
_RULE = "parameter-without-gradient"


@dataclass
class _Layer:
    owner: weakref.ref[nn.Module]
    attribute: str
    name: str
    made: Line | None
    optimizer: Optimizer
    ran: Line | None
    copied: Line | None
    may_run_later: bool


class UnusedLayers(Check):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self._ran: dict[int, Line | None] = {}  # these three are by parameter
        self._copied: dict[int, Line | None] = {}
        self._detached: set[int] = set()
        self._operations = self._cuts = 0
        self._layers: list[_Layer] = []
        watch.listen(self)

    def operation(self, operation: Operation) -> None:
        name, args, kwargs, result, line = operation
        self._operations += 1
        if self._operations > _OPERATIONS or self.watch.steps >= _ENOUGH_STEPS or self._cuts > _CUTS:
            self.watch.listen(self, False)
            self._ran.clear()  # since a later `detach()` would go unseen
        elif name in ("detach", "detach_", "data", *_COPIES):
            computed = [each for each in tensors_in(args[name == "new_tensor" :]) if node_of(each)]
            self._cuts += bool(computed)
            for leaf in leaves_of(computed):
                if name in _COPIES:
                    self._copied.setdefault(id(leaf), line)
                else:
                    self._detached.add(id(leaf))
        elif self.watch.in_call and node_of(tensors_in([result])[0]):
            for each in tensors_in((*args, *kwargs.values())):
                if isinstance(each, nn.Parameter):
                    self._ran.setdefault(id(each), line)

    def gradients_ready(self, optimizer: Optimizer) -> None:
        self._drop_the_trained()
        if optimizer.steps > 1:
            return
        trainable = [each for each in optimizer.parameters() if each.requires_grad and each.numel()]
        missing = {id(each) for each in trainable if gradient(each) is None}
        if 0 < len(missing) < len(trainable):
            for model in self.watch.models.values():
                if (module := model.module()) is not None:
                    self._layers += self._find(module, "", missing, optimizer)

    def _find(self, owner: nn.Module, path: str, missing: set[int], optimizer: Optimizer) -> Iterator[_Layer]:
        for attribute, member in (*owner._parameters.items(), *owner._modules.items()):
            parameters = _trainable(member)
            keys = set(map(id, parameters))
            if keys.isdisjoint(missing):
                continue
            if not keys <= missing:
                yield from self._find(member, f"{path}{attribute}.", missing, optimizer)
            elif is_users_class(type(owner)) or isinstance(owner, nn.Sequential):
                ran, copied = (next(filter(None, map(each.get, keys)), None) for each in (self._ran, self._copied))
                if keys.isdisjoint(self._detached) if ran else is_never_read(owner, attribute):
                    made = line_in(owner, self.watch.origin(parameters[0]).made)
                    # A Sequential may be a library's, and then only a cut in the user's code is the user's to mend.
                    if is_users_class(type(owner)) or copied:
                        may_run = bool(ran) or not is_never_read(owner, attribute, counts_getattr=True)
                        name = path + attribute
                        yield _Layer(weakref.ref(owner), attribute, name, made, optimizer, ran, copied, may_run)

    def after_backward(self, losses: list[Tensor]) -> None:
        self._drop_the_trained()

    def _drop_the_trained(self) -> None:
        self._layers = [
            layer
            for layer in self._layers
            if all(gradient(each) is None for each in _trainable(getattr(layer.owner(), layer.attribute, None)))
        ]

    def conclude(self) -> None:
        if "ddp-unused-parameter" in self.watch.told:
            return
        for layer in self._layers:
            steps = (layer.optimizer.line, f"it has no gradient in {counted(layer.optimizer.steps, 'step')}")
            if not layer.ran and (self.watch.is_complete or not layer.may_run_later):
                self.watch.tell(
                    _RULE,
                    layer.made,
                    f"the model never uses `{layer.name}`",
                    label="the optimizer has it, and it is never trained",
                    help="use it in `forward`, or remove it",
                    trace=[steps],
                )
            elif layer.copied and layer.optimizer.steps >= (1 if self.watch.is_complete else _ENOUGH_STEPS):
                self.watch.tell(
                    "graph-cut",
                    layer.copied,
                    f"this copies a result of `{layer.name}` without its history",
                    label="no gradient gets through",
                    help="use the tensor itself, or `torch.stack` for several; `detach()` says that a cut is meant",
                    trace=[(layer.made, "the layer is made here"), steps],
                )
            elif self.watch.is_complete and layer.optimizer.steps >= _ENOUGH_STEPS:
                self.watch.tell(
                    _RULE,
                    layer.ran,
                    f"`{layer.name}` is run, but no gradient of the loss reaches it",
                    label="its result is dropped, or goes through something that has no gradient",
                    help="let the loss depend on the result, or freeze the layer",
                    trace=[(layer.made, "the layer is made here"), steps],
                )


def _trainable(member: object) -> list[Tensor]:
    parameters = nn.Module.parameters(member) if isinstance(member, nn.Module) else [member]
    return [each for each in parameters if isinstance(each, Tensor) and each.requires_grad]

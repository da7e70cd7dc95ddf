"""The causes for which an optimizer lacks parameters that it was meant to have."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..protocol import Line
from .events import Model, Optimizer
from .places import is_users_class, line_in, listed
from .provenance import Provenance
from .values import gradient, leaves_of, node_of
from .watch import Watch


class Omission(NamedTuple):
    parameters: list[Tensor]
    holder: nn.Module
    is_shown: bool
    tell: Callable[[], None]


class Omissions:
    def __init__(
        self, watch: Watch, provenance: Provenance, optimizer: Optimizer, optimized: set[int], frozen: set[int]
    ) -> None:
        self._watch, self._provenance, self._optimizer = watch, provenance, optimizer
        self._optimized, self._frozen = optimized, frozen

    def of(self, model: Model, module: nn.Module) -> Iterator[Omission]:
        for owner in nn.Module.modules(module):
            if is_users_class(type(owner)):
                yield from self._unregistered(owner)
        named = {name: each for name, each in nn.Module.named_parameters(module) if self._left_out([each])}
        if named:
            found = self._replaced(model, module, named) or self._unfrozen(model, module, named)
            yield from filter(None, [found or self._forgotten(model, module, named)])

    def _left_out(self, parameters: Iterable[Tensor]) -> list[Tensor]:
        return [each for each in parameters if id(each) not in self._optimized and gradient(each) is not None]

    def _sighting(
        self, rule: str, line: Line | None, message: str, help: str, *trace: Any, severity: str = "error"
    ) -> Callable[[], None]:
        made, step = (self._optimizer.made, "the optimizer is made"), (self._optimizer.line, "and steps without them")
        details = {"label": "these are silently never trained", "help": help, "severity": severity}
        return partial(self._watch.tell, rule, line, message, trace=[*trace, made, step], **details)

    def _replaced(self, model: Model, module: nn.Module, named: dict[str, Tensor]) -> Omission | None:
        layers = {name: module.get_submodule(name.rpartition(".")[0]) for name in named}
        registered = {name: self._provenance.late.get(layer) for name, layer in layers.items()}
        late = {name: each for name, each in registered.items() if each and each.tick > self._optimizer.tick}
        if not late:
            return None
        own = {id(each) for other in self._watch.models.values() for each in other.parameters()}
        held = self._optimizer.parameters()
        has_orphans = any(id(each) not in own and each.requires_grad and gradient(each) is None for each in held)
        is_shared = not set(map(id, model.parameters())).isdisjoint(map(id, held))
        is_idle = all(gradient(each) is None for each in held)
        first, parameters = next(iter(late)), [named[name] for name in late]
        line = next(reversed(late[first].lines), None)
        if is_shared and is_idle and any(type(each).__module__.startswith("peft.") for each in module.modules()):
            message = "this freezes the parameters that the optimizer has, and adds others that it lacks"
            remedy = "create the optimizer afterwards, from the adapted model"
            sighting = self._sighting("optimizer-before-adapter", line, message, remedy)
            return Omission(parameters, module, True, sighting)
        # A whole network that is attached later may be a fixed one, such as that of a perceptual loss.
        is_added = is_shared and len(set(map(id, map(layers.get, late)))) <= 2 and layers[first].training
        if (has_orphans and (is_shared or is_idle)) or (is_added and self._provenance.is_untrained(parameters)):
            message = f"this gives the model {listed(list(late))}, which its optimizer doesn't have"
            sighting = self._sighting("parameters-replaced", line, message, "create the optimizer afterwards")
            return Omission(parameters, module, has_orphans, sighting)
        return None

    def _unfrozen(self, model: Model, module: nn.Module, named: dict[str, Tensor]) -> Omission | None:
        names = [name for name, each in named.items() if id(each) in self._frozen]
        if not (names and self._optimizer.trains(model)):
            return None
        message = f"{listed(names)} were unfrozen after the optimizer was made, and it doesn't have them"
        remedy = "call `add_param_group` when they are unfrozen, or give the optimizer all parameters from the start"
        sighting = self._sighting("parameter-not-optimized", self._optimizer.made, message, remedy, severity="warning")
        return Omission([named[name] for name in names], module, False, sighting)

    def _forgotten(self, model: Model, module: nn.Module, named: dict[str, Tensor]) -> Omission | None:
        """A backbone that is left out comes before what is trained. A fixed network after it has learnt something."""
        parameters, call = list(named.values()), self._provenance.downstream.get(model)
        is_apart = self._optimized.isdisjoint(map(id, model.parameters()))
        is_plain = is_users_class(type(module)) or type(module).__module__.startswith("torch.nn.modules.")
        has_model = any(self._optimizer.trains(each) for each in self._watch.models.values())
        if not (call and is_apart and is_plain and has_model and module.training):
            return None
        if not self._provenance.is_untrained(parameters):
            return None
        message = f"no optimizer has the parameters of `{type(module).__name__}`, which still have their random start"
        remedy = "give them to the optimizer, or call `requires_grad_(False)` on a module that is meant to stay fixed"
        made = next(reversed(self._watch.origin(parameters[0]).made), None)
        trace = (made, "the module is made"), (call, "it is run, and gets gradients")
        sighting = self._sighting(
            "parameter-not-optimized", self._optimizer.made, message, remedy, *trace, severity="warning"
        )
        return Omission(parameters, module, False, sighting)

    def _unregistered(self, owner: nn.Module) -> Iterator[Omission]:
        registered = set(map(id, nn.Module.parameters(owner)))
        for name, value in vars(owner).items():
            if name in ("_modules", "_parameters", "_buffers"):
                continue
            if isinstance(value, Tensor) and type(node_of(value)).__name__.startswith(("ToCopy", "Mul", "Div")):
                leaves = [e for e in leaves_of([value]) if isinstance(e, nn.Parameter) and id(e) not in registered]
                made = self._watch.origin(leaves[0]).made if len(leaves) == 1 else ()
                line = self._watch.origin(value).computed
                if line in made and self._left_out(leaves):
                    message = f"`{name}` is computed from a parameter, so the module doesn't register it"
                    remedy = "do that inside `nn.Parameter(...)`"
                    sighting = self._sighting("unregistered-parameter", line, message, remedy)
                    yield Omission(leaves, owner, True, sighting)
            elif type(value) in (list, dict) and len(value) > 1:  # a list of one hides a model on purpose
                members = list(value.values() if isinstance(value, dict) else value)[:64]
                layers = [each for each in members if isinstance(each, nn.Module)]
                held = [each for layer in layers for each in nn.Module.parameters(layer)]
                held += [each for each in members if isinstance(each, nn.Parameter)]
                parameters = [each for each in self._left_out(held) if not self._is_in_a_model(each)]
                if parameters and self._provenance.is_untrained(parameters):
                    kind = type(value).__name__
                    line = line_in(owner, self._watch.origin(parameters[0]).made)
                    message = f"`{name}` is a plain {kind}, so the module doesn't know of what is in it"
                    remedy = f"use `nn.{'Module' if layers else 'Parameter'}{kind.title()}`"
                    sighting = self._sighting("unregistered-layers", line, message, remedy)
                    yield Omission(parameters, owner, False, sighting)

    def _is_in_a_model(self, parameter: Tensor) -> bool:
        return any(each is parameter for model in self._watch.models.values() for each in model.parameters())

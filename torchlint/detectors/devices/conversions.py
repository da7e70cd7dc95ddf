"""Moves and casts that do nothing."""

from __future__ import annotations

from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import FALSE, TRUE, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.events import Converted
from torchlint.library.facts.devices import Placement
from torchlint.library.facts.roles import IS_MODULE, IS_TENSOR
from torchlint.library.tensor.conversions import MOVES
from torchlint.library.tensor.tensors import Tensor
from torchlint.source import tree
from torchlint.source.references import Code
from torchlint.source.uses import is_discarded, next_statement

_OF_A_TENSOR = {"shape", "ndim", "data", "T", "device", "is_cuda", "dtype", "grad", "requires_grad"}


class MoveWithoutTarget(Event):
    pass


class ConversionDropped(Event):
    """The result of a conversion isn't used. That is harmless for a module, which an `unknown` receiver may be."""

    method: str
    unknown: Symbol | None
    can_be_rebound: bool

    @property
    def is_shown(self) -> bool:
        """Whether the next statement only displays the tensor's device or dtype, as a lesson on this does."""
        site, tensor = self.scene.site, self.scene.site.receiver
        match next_statement(site.source, site.parent.node):
            case tree.ExprStmt(tree.Attribute(shown, "is_cuda" | "device" | "dtype")) if tensor:
                return site.at(shown).text == tensor.text
        return False

    @property
    def is_followed_by_release(self) -> bool:
        """`x.cpu()` before `x` is let go. It doesn't free the memory that it is meant to, and nothing depends on it."""
        site, tensor = self.scene.site, self.scene.site.receiver
        if self.method != "cpu" or tensor is None or not isinstance(tensor.node, tree.Name):
            return False
        following = next_statement(site.source, site.parent.node)
        scope = Code(site.source, site.source.scope(site.node))
        return isinstance(following, tree.Delete) or scope.refers_to("torch.cuda.empty_cache")

    @property
    def is_of_a_tensor(self) -> bool:
        """Any use of the receiver, even a later one, may show that."""
        if self.unknown is None:
            return True
        attributes = {name for name in self.unknown.cells if isinstance(name, str)}
        return IS_TENSOR.holds(self.unknown) and not IS_MODULE.holds(self.unknown) and attributes <= _OF_A_TENSOR


def _converted(m: Machine, event: Converted) -> None:
    subject, call = event.subject, event.call
    if not call.is_written:
        return
    if event.name == "to" and not call.values() and not _follows_a_move(call.site):
        m.emit(MoveWithoutTarget(m.scene(call.site)))
    if not is_discarded(*call.site):
        return
    if isinstance(subject, Symbol):
        m.emit(ConversionDropped(m.scene(call.site), event.name, subject, can_be_rebound=True))
    elif isinstance(subject, Tensor) and (event.conversion.dtype or not _is_there_already(m, subject, event.placement)):
        m.emit(ConversionDropped(m.scene(call.site), event.name, None, can_be_rebound=not subject.is_parameter))


def _follows_a_move(call: Site) -> bool:
    match call.node:
        case tree.Call(tree.Attribute(tree.Call(tree.Attribute(_, method)))):
            return method in MOVES
    return False


def _is_there_already(m: Machine, tensor: Tensor, target: Value) -> bool:
    def is_the_same(before: Value, after: Value) -> Value:
        is_same = isinstance(before, Placement) and isinstance(after, Placement) and before.place == after.place
        return TRUE if is_same else FALSE

    return m.pair(m.narrow(tensor.placement), target, is_the_same) is TRUE


def register(registry: Registry) -> None:
    registry.on(Converted, _converted)

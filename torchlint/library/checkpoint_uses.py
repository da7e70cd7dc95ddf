"""Whether it matters to a program on which device a checkpoint's tensors are loaded."""

from __future__ import annotations

from torchlint.flow.events import Analysis, Scene, Site
from torchlint.flow.logic import NEVER
from torchlint.flow.symbols import Symbol
from torchlint.library.events import ModelConverted, StateRestored
from torchlint.library.modules import owner_of
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.uses import later_reads

_GIVE_NO_TENSOR = ("len", "int", "float", "str", "bool", "isinstance", "range", "print")
_NEED_THE_CPU = ("set_rng_state", "set_rng_state_all")
_MAX_ALIASES = 4


def device_is_irrelevant(load: Site, analysis: Analysis) -> bool:
    """True only if every use copies the tensors, moves them, or doesn't touch them."""
    return _Uses(load.source, analysis).allow(load.node, _MAX_ALIASES)


def has_mapped_fallback(scene: Scene) -> bool:
    """Whether an `except` around the load tries again with a `map_location`."""
    nodes = (node for handler in scene.handlers for node in handler.node.walk())
    return any(isinstance(node, tree.Argument) and node.keyword == "map_location" for node in nodes)


class _Uses:
    def __init__(self, source: Source, analysis: Analysis) -> None:
        self.source = source
        self.analysis = analysis

    def allow(self, node: tree.Node, aliases: int) -> bool:
        parent = self.source.parents[node]
        match parent:
            case tree.Subscript(value) if value is node:
                return self.allow(parent, aliases)
            case tree.IfExp(_, test) | tree.If(test) if test is node:
                return True
            case tree.IfExp() | tree.BoolOp():
                return self.allow(parent, aliases)
            case tree.Binary(_, "+" | "-", tree.Constant(int())):  # `checkpoint["epoch"] + 1`
                return self.allow(parent, aliases)
            case tree.Compare(_, operators):
                return all(operator in ("in", "not in", "is", "is not") for operator in operators)
            case tree.Delete() | tree.ExprStmt():
                return True
            case tree.FString():
                return self._is_printed(parent)
            case tree.Assign([tree.Name(name)], _, value) if value is node and aliases:
                reads = later_reads(self.source, parent, name)
                is_exported = (
                    not reads and isinstance(self.source.scope(parent), tree.Module) and aliases == _MAX_ALIASES
                )
                return reads is not None and not is_exported and all(self.allow(read, aliases - 1) for read in reads)
            case tree.Attribute(_, method) if isinstance(call := self.source.parents[parent], tree.Call):
                return self._allow_method(method, call, aliases)
            case tree.Argument():
                return self._allow_argument(self.source.parents[parent])
        return False

    def _is_printed(self, node: tree.Node) -> bool:
        argument = self.source.parents[node]
        return isinstance(argument, tree.Argument) and self._allow_argument(self.source.parents[argument])

    def _allow_method(self, method: str, call: tree.Call, aliases: int) -> bool:
        if method in ("get", "pop", "state_dict", "float", "half", "eval"):
            return self.allow(call, aliases)
        if method == "to":
            moves = self.analysis.events_at(call, ModelConverted)
            return bool(moves) and all(_is_a_move(move) for move in moves)
        return method in ("keys", "cpu", "cuda", "item", "tolist")

    def _allow_argument(self, call: tree.Node) -> bool:
        if call in self.analysis.project_calls:
            return False
        match call:
            case tree.Call(tree.Name(name)):
                return name in _GIVE_NO_TENSOR
            case tree.Call(tree.Attribute(_, name)) if name in _NEED_THE_CPU:
                return True
        loads = self.analysis.events_at(call, StateRestored)
        return bool(loads) and all(load.assigns == NEVER and _copies(load.receiver) for load in loads)


def _is_a_move(event: ModelConverted) -> bool:
    targets = event.conversion.targets
    covered = event.scene.logic.any_of(*(guard for guard, _ in targets))
    return event.scene.always(covered) and all(place.is_device for _, place in targets)


def _copies(receiver: Symbol | None) -> bool:
    """Another library's object, such as an average of weights, may keep the very tensors that it is given."""
    if receiver is None or owner_of(receiver) or receiver.hints.get("is module"):
        return True
    return str(receiver.hints.get("made by", "torch.")).startswith(("torch.", "torchvision.", "transformers.get_"))

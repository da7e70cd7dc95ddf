"""Assignments to attributes that look as if they did something, and don't."""

from __future__ import annotations

from collections import Counter
from typing import Literal

from torchlint.detectors.modules.structure import is_fully_seen
from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import Const, Value
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.registry import Registry
from torchlint.library.core.world import State
from torchlint.library.events import Assigned
from torchlint.library.facts.gradients import UNTRACKED
from torchlint.library.facts.roles import FIELD_NAME, IS_PARAMETER, IS_TENSOR
from torchlint.library.nn.layers import Layer
from torchlint.library.nn.modules import Module
from torchlint.library.tensor.tensors import Tensor
from torchlint.library.training.optimizers import Optimizer
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import attributes_named

_MISSPELLED_FLAGS = ("require_grad", "requires_grad_", "required_grad", "requires_gradient", "require_grads")
_KEPT_IN_GROUPS = ("lr", "learning_rate", "weight_decay", "momentum")


Receiver = Literal["tensor", "data", "module", "optimizer"]


class AttributeIgnored(Event):
    """The scene is the assignment's target."""

    receiver: Receiver
    name: str

    @property
    def is_read_back(self) -> bool:
        """The file may keep a value of its own under that name."""
        site = self.scene.site
        stored = len(site.source.module.attribute_stores.get(self.name, ()))
        return self.receiver == "optimizer" and _spellings(site.source, self.name)[site.text] > stored


@per_source
def _spellings(source: Source, attribute: str) -> Counter[str]:
    return Counter(map(source.text, attributes_named(source, attribute)))


def _assigned(m: Machine, event: Assigned) -> None:
    name, owner, value = event.name, event.owner, event.value
    if isinstance(owner, Optimizer) and name in _KEPT_IN_GROUPS:
        _ignored(m, "optimizer", name)
    elif isinstance(owner, Module) and name not in _KEPT_IN_GROUPS and _ignores(m, owner, name, value):
        _ignored(m, "module", name)
    elif isinstance(owner, Tensor):
        if owner.gradient is not UNTRACKED or m.constant(value) is not False:  # else it is as the code wants it
            _on_tensor(m, name, is_data=owner.operation is not None and owner.operation.name == "data")
    elif IS_PARAMETER.holds(owner) or IS_TENSOR.holds(owner) or FIELD_NAME.of(owner) in ("weight", "bias"):
        _on_tensor(m, name)
    elif isinstance(owner, Symbol) and FIELD_NAME.of(owner) == "data" and IS_PARAMETER.holds(owner.parent):
        _on_tensor(m, name, is_data=True)


def _target_named(m: Machine, name: str) -> Site | None:
    """The attribute of this name that the current statement assigns."""
    statement = m.statement
    match statement.node:
        case tree.Assign(targets):
            written = (each for target in targets for each in getattr(target, "items", [target]))
            return next((statement.at(n) for n in written if isinstance(n, tree.Attribute) and n.name == name), None)
        case tree.AugAssign(tree.Attribute(_, attribute) as target) if attribute == name:
            return statement.at(target)
    return None


def _ignored(m: Machine, receiver: Receiver, name: str) -> None:
    if target := _target_named(m, name):
        m.emit(AttributeIgnored(m.scene(target), receiver, name))


def _on_tensor(m: Machine, name: str, is_data: bool = False) -> None:
    if name in _MISSPELLED_FLAGS:
        _ignored(m, "tensor", name)
    elif name == "requires_grad" and is_data and not _assigns_true(m.statement):  # a parameter starts out so
        match _target_named(m, name):
            case Site(_, tree.Attribute(tree.Attribute(_, "data"))):
                _ignored(m, "data", name)


def _assigns_true(statement: Site) -> bool:
    match statement.node:
        case tree.Assign(_, _, tree.Constant(True)):
            return True
    return False


def _ignores(m: Machine, module: Module, name: str, value: Value) -> bool:
    """Whether a module's own code has no use for this flag."""
    is_read = module.cls and any(each.accesses_own(name) for each in module.cls.code(m))
    if name == "training":
        is_off = isinstance(value, Const) and value.value is False and not m.code(m.statement.source).calls("eval")
        sensitive = (each.value.depends_on_mode for each in module.members(m)[1:] if isinstance(each.value, Layer))
        return is_off and not is_read and State.MODE not in module.cells and any(sensitive)
    return not is_read and (module.cls is None or is_fully_seen(m, module)) and isinstance(value, Const)


def register(registry: Registry) -> None:
    registry.on(Assigned, _assigned, "requires_grad", "training", *_MISSPELLED_FLAGS, *_KEPT_IN_GROUPS)

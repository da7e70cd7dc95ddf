"""Assignments to attributes that look as if they did something, and don't."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.library.traits import Operation
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import attributes_named

MISSPELLED_FLAGS = ("require_grad", "requires_grad_", "required_grad", "requires_gradient", "require_grads")
Receiver = Literal["tensor", "data", "module", "optimizer"]


@dataclass(frozen=True)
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


def target_named(m: Machine, name: str) -> Site | None:
    """The attribute of this name that the current statement assigns."""
    statement = m.statement
    match statement.node:
        case tree.Assign(targets):
            written = (each for target in targets for each in getattr(target, "items", [target]))
            return next((statement.at(n) for n in written if isinstance(n, tree.Attribute) and n.name == name), None)
        case tree.AugAssign(tree.Attribute(_, attribute) as target) if attribute == name:
            return statement.at(target)
    return None


def ignored(m: Machine, receiver: Receiver, name: str) -> None:
    if target := target_named(m, name):
        m.emit(AttributeIgnored(m.scene(target), receiver, name))


def on_tensor(m: Machine, name: str, is_data: bool = False) -> None:
    if name in MISSPELLED_FLAGS:
        ignored(m, "tensor", name)
    elif name == "requires_grad" and is_data and not _assigns_true(m.statement):  # a parameter starts out so
        match target_named(m, name):
            case Site(_, tree.Attribute(tree.Attribute(_, "data"))):
                ignored(m, "data", name)


def _assigns_true(statement: Site) -> bool:
    match statement.node:
        case tree.Assign(_, _, tree.Constant(True)):
            return True
    return False


def copy_of_new_parameter(made_by: Operation | None, operand: Site | None, site: Site) -> Operation | None:
    """Marks the result of an operation on a parameter that nothing keeps but, at most, a local variable."""
    if made_by is None or made_by.name != "Parameter" or operand is None:
        return None
    match made_by.site.parent.node, operand.node:
        case tree.Assign([tree.Name(name)]), tree.Name(same) if name == same:
            return Operation("parameter copy", site)
    return Operation("parameter copy", site) if made_by.site == operand else None

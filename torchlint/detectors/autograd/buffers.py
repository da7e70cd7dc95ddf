"""A buffer that is updated from its own last value and a tensor in the graph, and so chains every step's graph."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.questions import Question
from torchlint.flow.events import Event, Site
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.events import EntryPointEnded
from torchlint.project.graphs import is_tracked_at, source_of_graph
from torchlint.project.index import Project
from torchlint.project.slicing.backward import slicer_of
from torchlint.project.slicing.definitions import reaching
from torchlint.project.slicing.flows import Flow, argument
from torchlint.project.slicing.members import class_of_receiver
from torchlint.source import tree
from torchlint.source.references import Code

_UPDATE_IN_PLACE = ("add_", "sub_", "lerp_")


class GraphKeptInBuffer(Event):
    tracked: Site


class _BufferUpdated(Question):
    value: Site

    def answer(self, project: Project) -> Iterator[Event]:
        slicer = slicer_of(project)
        if is_tracked_at(slicer, self.scene.site) and (tracked := source_of_graph(slicer, Flow(self.value))):
            yield GraphKeptInBuffer(self.scene, tracked)


def _own_attribute(site: Site) -> str | None:
    """The name in `self.name`, or the expression for it in `getattr(self, name)`."""
    match site.node:
        case tree.Attribute(receiver, name) if class_of_receiver(site.at(receiver)):
            return name
        case tree.Call(tree.Name("getattr"), [receiver, name]) if class_of_receiver(site.at(receiver.value)):
            return _name_in(site.at(name.value))
    return None


def _name_in(site: Site) -> str:
    return str(site.node.value) if isinstance(site.node, tree.Constant) else f"<{site.text}>"


def _is_computed_from(value: Site, attribute: str) -> bool:
    """By arithmetic alone, which keeps the graph."""
    for node in (pending := [value.node]):
        if _own_attribute(value.at(node)) == attribute:
            return node is not value.node
        found = [each.value for each in reaching(value.source, node, ())] if isinstance(node, tree.Name) else []
        operands = [node.left, node.right] if isinstance(node, tree.Binary) else found
        pending += [each for each in operands if each not in pending]
    return False


def _update(site: Site) -> tuple[str, Site] | None:
    """The attribute that this statement or call takes further, and the value that goes into it."""
    match site.node:
        case tree.AugAssign(target, "+" | "-", value) if name := _own_attribute(site.at(target)):
            return name, site.at(value)
        case tree.Assign([target], _, tree.Expr() as value) if name := _own_attribute(site.at(target)):
            return (name, site.at(value)) if _is_computed_from(site.at(value), name) else None
        case tree.Call(tree.Attribute(_, "register_buffer"), [written, given, *_]):
            name = _name_in(site.at(written.value))
            return (name, site.at(given.value)) if _is_computed_from(site.at(given.value), name) else None
        case tree.Call(tree.Attribute(receiver, method), [given, *_]) if method in _UPDATE_IN_PLACE:
            match receiver:
                case tree.Call(tree.Attribute(scaled, "mul_")):
                    receiver = scaled
            return (name, site.at(given.value)) if (name := _own_attribute(site.at(receiver))) else None
    return None


def _may_be_let_go(cls: Site, name: str, updates: set[tree.Node]) -> bool:
    """A recurrent state is carried through the steps of a sequence on purpose, and then reset or detached."""
    source = cls.source
    for node in (each for each in cls.node.walk() if isinstance(each, tree.Attribute) and each.name == name):
        method, parent = source.scope(node), source.parents[node]
        is_replaced = isinstance(parent, tree.Assign) and node in parent.targets and parent not in updates
        if is_replaced and getattr(method, "name", None) != "__init__":
            return True
        if isinstance(parent, tree.Attribute) and parent.name == "detach_":
            return True
    return False


def _updates_in(cls: Site) -> Iterator[tuple[Site, Site]]:
    registered = (argument(each, 0, "name") for each in cls.code.calls_of("register_buffer"))
    buffers = {_name_in(cls.at(each)) for each in registered if each}
    found = {each: update for each in (cls.node.walk() if buffers else ()) if (update := _update(cls.at(each)))}
    for node, (name, value) in found.items():
        if name in buffers and not _may_be_let_go(cls, name, set(found)):
            yield cls.at(node), value


def _ended(m: Machine, event: EntryPointEnded) -> None:
    if not m.importer.in_entry_points and Code.of(m.source).calls("register_buffer"):
        classes = (Site(m.source, each) for each in m.source.module.body if isinstance(each, tree.ClassDef))
        for site, value in (each for cls in classes for each in _updates_in(cls)):
            m.emit(_BufferUpdated(m.scene(site), value))


def register(registry: Registry) -> None:
    registry.on(EntryPointEnded, _ended)

"""A model's own attribute, read from what `Accelerator.prepare` gave."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.wrappers import WrapperLacksAttribute
from torchlint.detectors.questions import Question
from torchlint.flow.events import Event, Note, Site
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.distributed.parallel import DISTRIBUTED
from torchlint.library.events import EntryPointEnded
from torchlint.library.nn.attributes import module_lacks
from torchlint.project.callers import references_in
from torchlint.project.index import Project
from torchlint.project.placement.conditions import choices_around
from torchlint.project.preparing import given_to_prepare, unwrapped
from torchlint.project.slicing.backward import slicer_of
from torchlint.project.slicing.flows import Flow
from torchlint.project.variables import is_stored_to
from torchlint.source import tree
from torchlint.source.parsing import Source
from torchlint.source.references import Code
from torchlint.source.uses import nodes_of

_TELL_THE_WRAPPER = ("num_processes", "distributed_type", "use_distributed", "state")
_ONLY_OF_A_MODULE = ("parameters", "named_parameters", "requires_grad_", "to")


class _ReadWithoutUnwrapping(Question):
    """The file unwraps the same expression elsewhere, so several processes may train that model."""

    name: str
    receiver: Site
    unwrapping: Site

    def answer(self, project: Project) -> Iterator[Event]:
        slicer, site = slicer_of(project), self.scene.site
        origins = [each.flow for each in slicer.origins(Flow(self.receiver))]
        prepared = [each for each in origins if (given := given_to_prepare(slicer, each)) and not given.part]
        choices = set(choices_around(site))
        if choices and prepared != origins:  # the branch may be just the one for a model that isn't wrapped
            return
        for origin in (each for each in prepared if not each.crossings() and _comes_first(each.site, site)):
            trace = (
                Note(origin.site, "this wraps the model, where there are several processes"),
                Note(self.unwrapping, "and this unwraps it"),
            )
            yield WrapperLacksAttribute(self.scene, self.name, None, self.receiver, trace)
            return


def _comes_first(preparing: Site, read: Site) -> bool:
    """Methods may be called in any order, but for `__init__`, and for what that calls."""
    first, second = (each.source.scope(each.node) for each in (preparing, read))
    if first is second:
        return True
    if getattr(first, "name", None) != "__init__" or not isinstance(second, tree.FunctionDef):
        return False
    return all(each.source.scope(each.node) is not first for each in references_in(read.source, read.at(second)))


def _minds_the_wrapper(read: Site, receiver: Site) -> bool:
    """Whether the code around it tells a wrapped model from a bare one, or is ready for the error."""
    source = read.source
    if any(isinstance(each, tree.Try) and each.handlers for each in source.ancestors(read.node)):
        return True
    scope = read.at(source.scope(read.node))
    asks = (each.parent for name in ("hasattr", "isinstance") for each in _references(scope, f"builtins.{name}"))
    return (
        any(each.at(given.value).text == receiver.text for each in asks for given in _arguments(each)[:1])
        or any(test.accesses(*_TELL_THE_WRAPPER) for test in read.tests)
        or any(_is_unwrapped_in(each, receiver) for each in _other_branches(read))
    )


def _references(scope: Site, name: str) -> list[Site]:
    return [scope.at(each) for each in scope.code.references(name)]


def _arguments(call: Site) -> list[tree.Argument]:
    return call.node.arguments if isinstance(call.node, tree.Call) else []


def _other_branches(site: Site) -> Iterator[Site]:
    around = site.source.ancestors(site.node)
    for choice in around:
        if isinstance(choice, tree.IfExp):
            yield from (site.at(each) for each in (choice.body, choice.orelse) if each not in around)
        elif isinstance(choice, tree.If):
            others = (block for block in (choice.body, choice.orelse) if not any(each in around for each in block))
            yield from (site.at(each) for block in others for each in block)


def _is_unwrapped_in(code: Site, model: Site) -> bool:
    return any((inner := unwrapped(code.at(each))) and inner.text == model.text for each in code.node.walk())


def _is_a_model(given: Site) -> bool:
    """An optimizer may be unwrapped too."""
    called = (each.func for each in nodes_of(given.source, tree.Call))
    used = (each.value if type(each) is tree.Attribute and each.name in _ONLY_OF_A_MODULE else each for each in called)
    return any(given.source.text(each) == given.text for each in used)


def _bare_reads(source: Source) -> Iterator[tuple[Site, tree.Attribute, Site]]:
    calls = (Site(source, each) for each in reversed(Code.of(source).calls_of("unwrap_model")))
    unwrappings = {model.text: each for each in calls if (model := unwrapped(each)) and _is_a_model(model)}
    for node in nodes_of(source, tree.Attribute) if unwrappings else ():
        unwrapping = unwrappings.get(source.text(node.value))
        if unwrapping and node.name != "module" and module_lacks(node.name, DISTRIBUTED):
            stores = source.module.attribute_stores.get(node.name, ())
            if not is_stored_to(source, node) and all(each.is_on_self for each in stores):
                yield Site(source, node), node, unwrapping


def _ended(m: Machine, event: EntryPointEnded) -> None:
    if m.importer.in_entry_points:
        return
    for read, node, unwrapping in _bare_reads(m.source):
        if not _minds_the_wrapper(read, read.at(node.value)):
            m.emit(_ReadWithoutUnwrapping(m.scene(read), node.name, read.at(node.value), unwrapping))


def register(registry: Registry) -> None:
    registry.on(EntryPointEnded, _ended)

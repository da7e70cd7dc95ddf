"""Uses of the libraries' interface that some release objects to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchlint.flow.arguments import Call
from torchlint.flow.events import Remark
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, is_none, options
from torchlint.flow.values.dicts import Dict
from torchlint.flow.values.symbols import Symbol
from torchlint.library.core.changes import Change
from torchlint.library.core.keywords import current_keywords, declaring, is_slip_of, keyword_change, keywords_of
from torchlint.library.core.registry import Registry
from torchlint.library.core.specs import argument_changes, change_of, spec_of, usual_spelling
from torchlint.library.events import Called, Converted, Read
from torchlint.library.nn.modules import Module
from torchlint.library.packages.trainers import Trainer
from torchlint.library.tensor.tensors import Tensor
from torchlint.source import tree
from torchlint.source.references import imports_package


class ChangedApiUsed(Remark):
    """The site is an import statement, an attribute, a call, or the argument that has changed."""

    change: Change
    name: str  # what is imported, read or called
    alias: tree.Alias | None = None
    is_inherited: bool = False  # the call is of a project's subclass, or of its `super().__init__`


class KeywordRejected(Remark):
    """No release takes the keyword. The site is the argument."""

    function: str
    keyword: str
    unused: list[str]  # the keywords that the function takes, and the call doesn't pass


def _read(m: Machine, event: Read) -> None:
    name, site = event.name, event.site
    if event.owner or site is None:
        return
    if not isinstance(site.node, tree.Alias):
        if change := change_of(name):
            m.emit(ChangedApiUsed(m.scene(site), change, name))
        return
    name = changed = usual_spelling(name)
    while changed and not change_of(changed):  # an import fails with any module on its way
        changed = changed.rpartition(".")[0]
    if change := change_of(changed):
        m.emit(ChangedApiUsed(m.scene(site.parent), change, name, site.node))


def _called(m: Machine, event: Called) -> None:
    name, call, receiver = event
    if not call.is_written or call.site.source is not m.source or not isinstance(call.site.node, tree.Call):
        return
    if receiver is None:
        if not (call.keywords or change_of(name) or argument_changes(name)):
            return
        if any(imports_package(m.source, each) for each in spec_of(name).patched_by):
            return
        objections = _objections(m, name, call)
    elif isinstance(receiver, Trainer) and name == "__init__" and (base := _only_base(receiver)):
        if any(imports_package(m.source, each) for each in spec_of(base).patched_by):
            return
        changes = (each for each in _objections(m, base, call) if isinstance(each, ChangedApiUsed))
        objections = (replace(each, is_inherited=True) for each in changes)
    elif isinstance(receiver, Tensor):
        may_be_an_array = "axis" in call.keywords and receiver.dtype is UNKNOWN and receiver.gradient is UNKNOWN
        is_proven = not (receiver.is_unproven or may_be_an_array or receiver.may_be_a_lookalike)
        objections = _to_a_method(m, "torch.Tensor" if is_proven else None, name, call)
    elif isinstance(receiver, Module) and not receiver.stands_for and receiver.wrapped is None:
        objections = _to_a_method(m, "torch.nn.Module", name, call)  # in any other it may be overridden
    else:
        return
    for objection in objections:
        m.emit(objection)


def _only_base(trainer: Trainer) -> str | None:
    """With any other base, that may take the arguments."""
    bases = list(trainer.cls.external_bases) if trainer.cls and not trainer.cls.has_unknown_base else []
    return bases[0] if len(bases) == 1 else None


def _converted(m: Machine, event: Converted) -> None:
    if isinstance(event.subject, Symbol) and event.call.is_written and event.call.site.source is m.source:
        for objection in _to_a_method(m, None, event.name, event.call):
            m.emit(objection)


def _to_a_method(m: Machine, owner: str | None, name: str, call: Call) -> Iterator[ChangedApiUsed | KeywordRejected]:
    """With no `owner`, the receiver is only likely to be a tensor."""
    match call.site.node:
        case tree.Call(tree.Attribute(_, written)) if written == name and call.site.node not in m.external_calls:
            for event in _objections(m, f"{owner or 'torch.Tensor'}.{name}", call):
                if owner or (_is_a_slip(event) and imports_package(m.source, "torch")):  # Paddle has such methods too
                    yield event


def _objections(m: Machine, name: str, call: Call) -> Iterator[ChangedApiUsed | KeywordRejected]:
    if changed := change_of(name):
        yield ChangedApiUsed(m.scene(call.site), changed, name)
    changes = argument_changes(name)
    for change in changes:
        if change.is_omitted and call.named(str(change.keyword)) is ABSENT:
            yield ChangedApiUsed(m.scene(call.site), change, name)
    has_own_unpickler = name == "torch.load" and call.named("pickle_module") is not ABSENT
    accepted = keywords_of(name) if call.keywords and not has_own_unpickler else None
    for keyword, argument in _given_keywords(call) if changes or accepted is not None else ():
        site = call.site.at(argument)
        if accepted is not None and keyword not in accepted:
            unused = [each for each in current_keywords(name) if each not in call.keywords]
            yield from [KeywordRejected(m.scene(site), name, keyword, unused)] if argument.keyword else []
        elif listed := _listed_change(name, keyword):
            if not (listed.is_quiet_for_none and is_none(m.narrow(call.keywords[keyword]))):
                yield ChangedApiUsed(m.scene(site), listed, name)
        elif accepted and any(accepted[keyword]):
            yield ChangedApiUsed(m.scene(site), keyword_change(name, keyword, accepted[keyword]), name)


def _given_keywords(call: Call) -> Iterator[tuple[str, tree.Argument]]:
    """Also from a `**dict`, unless a test or unseen code has had a say in its keys, as to suit the release."""
    for argument in call.written:
        if argument.keyword and argument.keyword in call.keywords:
            yield argument.keyword, argument
        for keyword, (mapping, site) in call.spread_from.items() if argument.star else ():
            is_fixed = (
                isinstance(mapping, Dict) and not mapping.is_open and ABSENT not in options(mapping.cell(keyword))
            )
            if is_fixed and site.node is argument.value:
                yield keyword, argument


def _listed_change(function: str, keyword: str) -> Change | None:
    changes = argument_changes(declaring(function, keyword))
    return next((each for each in changes if each.keyword == keyword and not each.is_omitted), None)


def _is_a_slip(event: ChangedApiUsed | KeywordRejected) -> bool:
    """Other libraries' `.to()` takes other keywords, but none takes `deviec`."""
    return isinstance(event, KeywordRejected) and any(is_slip_of(event.keyword, each) for each in event.unused)


def register(registry: Registry) -> None:
    registry.on(Read, _read)
    registry.on(Called, _called)
    registry.on(Converted, _converted)

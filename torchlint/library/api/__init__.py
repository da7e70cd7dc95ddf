"""Notices uses of the libraries' own interface, for the rules about its changes and signatures."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, is_none
from torchlint.library.api.changed_arguments import argument_changes
from torchlint.library.api.changed_names import CHANGED_NAMES
from torchlint.library.api.events import ChangedApiUsed, KeywordRejected
from torchlint.library.api.signatures import current_keywords, is_slip_of, keyword_change, keywords_of
from torchlint.library.names import usual_spelling
from torchlint.source import tree

_TENSOR = "torch.Tensor"


def name_used(m: Machine, name: str, site: Site) -> None:
    """A dotted name is imported (`site` is the alias), or read without being called."""
    if not isinstance(site.node, tree.Alias):
        if name in CHANGED_NAMES:
            m.emit(ChangedApiUsed(m.scene(site), CHANGED_NAMES[name], name))
        return
    name = changed = usual_spelling(name)
    while changed and changed not in CHANGED_NAMES:  # an import fails with any module on its way
        changed = changed.rpartition(".")[0]
    if changed:
        m.emit(ChangedApiUsed(m.scene(site.parent), CHANGED_NAMES[changed], name, site.node))


def function_called(m: Machine, name: str, call: Call) -> None:
    """Any function or class from outside the project is called."""
    if call.is_written and call.site.source is m.source and isinstance(call.site.node, tree.Call):
        for event in _objections(m, name, call):
            m.emit(event)


def method_called(m: Machine, owner: str | None, name: str, call: Call) -> None:
    """`owner` is "torch.Tensor", "torch.nn.Module", or None for a conversion such as `.to()` on an unknown value."""
    match call.site.node:
        case tree.Call(tree.Attribute(_, written)) if written == name and call.site.source is m.source:
            for event in _objections(m, f"{owner or _TENSOR}.{name}", call) if call.is_written else ():
                if owner or (_is_a_slip(event) and "torch" in m.source.mentions()):  # Paddle has such methods too
                    m.emit(event)


def _objections(m: Machine, name: str, call: Call) -> Iterator[ChangedApiUsed | KeywordRejected]:
    if name in CHANGED_NAMES:
        yield ChangedApiUsed(m.scene(call.site), CHANGED_NAMES[name], name)
    changes = argument_changes(name)
    for change in changes:
        position = 3 if name.endswith(".checkpoint_sequential") else None
        if change.is_omitted and call.argument(position, change.keyword) is ABSENT:
            yield ChangedApiUsed(m.scene(call.site), change, name)
    has_own_unpickler = name == "torch.load" and call.argument(2, "pickle_module") is not ABSENT
    accepted = keywords_of(name) if call.keywords and not has_own_unpickler else None
    for argument in call.written if changes or accepted is not None else ():
        keyword, site = argument.keyword, call.site.at(argument)
        if keyword is None or keyword not in call.keywords:
            continue
        if accepted is not None and keyword not in accepted:
            unused = [each for each in current_keywords(name) if each not in call.keywords]
            yield KeywordRejected(m.scene(site), name, keyword, unused)
        elif listed := next((each for each in changes if each.keyword == keyword and not each.is_omitted), None):
            if not (listed.is_quiet_for_none and is_none(m.narrow(call.keywords[keyword]))):
                yield ChangedApiUsed(m.scene(site), listed, name)
        elif accepted and any(accepted[keyword]):
            yield ChangedApiUsed(m.scene(site), keyword_change(name, keyword, accepted[keyword]), name)


def _is_a_slip(event: ChangedApiUsed | KeywordRejected) -> bool:
    """Other libraries' `.to()` takes other keywords, but none takes `deviec`."""
    return isinstance(event, KeywordRejected) and any(is_slip_of(event.keyword, each) for each in event.unused)

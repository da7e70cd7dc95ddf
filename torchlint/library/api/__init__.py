"""Notices uses of the libraries' own interface, for the rules about its changes and signatures."""

from __future__ import annotations

from torchlint.flow.arguments import Call
from torchlint.flow.events import Site
from torchlint.flow.machine import Machine
from torchlint.flow.values import ABSENT
from torchlint.library.api.changed_arguments import argument_changes
from torchlint.library.api.changed_names import CHANGED_NAMES
from torchlint.library.api.events import ChangedApiUsed, KeywordRejected
from torchlint.library.api.signatures import current_keywords, is_slip_of, keyword_change, keywords_of
from torchlint.library.names import usual_spelling
from torchlint.source import tree

_MOVE = "torch.Tensor.to"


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
        _called(m, name, call)


def method_called(m: Machine, owner: str | None, name: str, call: Call) -> None:
    """`owner` is "torch.Tensor", "torch.nn.Module", or None for a conversion such as `.to()` on an unknown value."""
    match call.site.node:
        case tree.Call(tree.Attribute(_, written)) if written == name and call.site.source is m.source:
            if owner:
                function_called(m, f"{owner}.{name}", call)
            elif name == "to" and call.keywords:
                _check_for_slips(m, call)


def _called(m: Machine, name: str, call: Call) -> None:
    if name in CHANGED_NAMES:
        m.emit(ChangedApiUsed(m.scene(call.site), CHANGED_NAMES[name], name))
    changes = argument_changes(name)
    if not (changes or call.keywords):
        return
    written, accepted = _written_keywords(call), keywords_of(name)
    for change in changes:
        position = 3 if name.endswith(".checkpoint_sequential") else None
        if change.is_omitted and call.argument(position, change.keyword) is ABSENT:
            m.emit(ChangedApiUsed(m.scene(call.site), change, name))
    if name == "torch.load" and ("pickle_module" in written or len(call.positional) > 2):
        accepted = None  # another unpickler takes other keywords
    for keyword, site in written.items():
        listed = next((each for each in changes if each.keyword == keyword and not each.is_omitted), None)
        if accepted is not None and keyword not in accepted:
            _reject(m, name, keyword, site, call)
        elif listed:
            m.emit(ChangedApiUsed(m.scene(site), listed, name))
        elif accepted and any(accepted[keyword]):
            m.emit(ChangedApiUsed(m.scene(site), keyword_change(name, keyword, accepted[keyword]), name))


def _check_for_slips(m: Machine, call: Call) -> None:
    """Other libraries' `.to()` takes other keywords, but none takes `deviec`."""
    accepted = current_keywords(_MOVE)
    for keyword, site in _written_keywords(call).items():
        if keyword not in accepted and any(is_slip_of(keyword, each) for each in accepted):
            _reject(m, _MOVE, keyword, site, call)


def _written_keywords(call: Call) -> dict[str, Site]:
    return {each.keyword: call.site.at(each) for each in call.written if each.keyword and each.keyword in call.keywords}


def _reject(m: Machine, function: str, keyword: str, site: Site, call: Call) -> None:
    unused = [each for each in current_keywords(function) if each not in call.keywords]
    m.emit(KeywordRejected(m.scene(site), function, keyword, unused))

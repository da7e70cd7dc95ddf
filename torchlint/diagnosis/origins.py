"""Where a variable's value comes from, by the syntax alone: for values of which the analysis knows nothing."""

from __future__ import annotations

from torchlint.flow.events import Note, Site
from torchlint.source import tree
from torchlint.source.uses import bindings

_MAX_STEPS = 4


def origins(site: Site) -> list[Note]:
    """Earliest first."""
    notes: list[Note] = []
    while len(notes) < _MAX_STEPS and (binding := _binding(site)):
        name, node = site.text, binding.node
        if isinstance(node, tree.Parameter):
            return [Note(binding, f"`{name}` comes from the caller"), *notes]
        notes.insert(0, Note(binding, f"`{name}` is set here"))
        site = binding
    return notes


def _binding(site: Site) -> Site | None:
    """The parameter that a name is, or the value that it or an attribute of `self` was last given."""
    source, node = site
    match node:
        case tree.Attribute(tree.Name("self"), name):
            stores = source.module.attribute_stores.get(name, [])
            values = [each.value for each in stores if each.receiver == "self" and each.value]
            classes = [each for each in source.ancestors(node) if isinstance(each, tree.ClassDef)][:1]
            own = [value for value in values if any(each.start <= value.start < each.end for each in classes)]
            # Beside a literal fallback, the one that is computed is the unknown.
            own = [value for value in own if not isinstance(value, tree.Constant)] or own
            return site.at(own[0]) if len(own) == 1 else None
        case tree.Name(name):
            for scope in (each for each in source.ancestors(node) if isinstance(each, tree.FunctionDef | tree.Module)):
                before = [each for bound, each in bindings(scope) if bound == name and each.end <= node.start]
                match max(before, key=lambda each: each.end, default=None):
                    case tree.Parameter() as found:
                        return site.at(found)
                    case tree.Assign([tree.Name()], _, tree.Expr() as value):
                        return site.at(value)
                    case tree.Node():
                        return None
    return None

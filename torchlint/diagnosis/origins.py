"""Where a variable's value comes from, by the syntax alone: for values of which the analysis knows nothing."""

from __future__ import annotations

from torchlint.diagnosis.case import Case, called_name, own_nodes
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


def origins_through_calls(site: Site, case: Case) -> list[Note]:
    """At a parameter it goes on in the frame that made the call, where that statement has one call of the function."""
    notes = origins(site)
    for statement in filter(None, reversed(case.statements[:-1])):
        given = _argument(notes[0].site, statement) if notes else None
        if given is None:
            break
        notes = [*(origins(given) or [Note(given, "it is given here")]), *notes[1:]]
    return notes


def _argument(parameter: Site, statement: Site) -> Site | None:
    source, node = parameter
    if not isinstance(node, tree.Parameter) or not isinstance(function := source.parents[node], tree.FunctionDef):
        return None
    calls = [each for each in own_nodes(statement) if isinstance(each, tree.Call) and each.arguments]
    calls = [each for each in calls if called_name(each) == function.name] or calls[-1:] * (function.name == "forward")
    if len(calls) != 1 or any(each.star for each in calls[0].arguments):
        return None
    position = function.parameters.index(node) - isinstance(source.parents[function], tree.ClassDef)
    matching = (each for i, each in enumerate(calls[0].arguments) if (each.keyword or i) in (node.name, position))
    return next((statement.at(each.value) for each in matching), None)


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

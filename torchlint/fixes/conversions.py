"""Edits to a call such as `model.to(device)`, which returns its receiver."""

from __future__ import annotations

from torchlint.fixes.patch import Splice, indentation, is_repeatable, remove_statement, replace_method
from torchlint.flow.events import Site
from torchlint.source import tree


def receiver(site: Site) -> Site | None:
    match site.node:
        case tree.Call(tree.Attribute(value)):
            return site.at(value)
    return None


def subject(site: Site) -> str:
    """What a message calls the model at the start of a chain of calls."""
    while inner := receiver(site):
        site = inner
        if is_repeatable(site.node) and site.text.isprintable() and site.text not in ("self", "torch", "nn"):
            return f"`{site.text}`" if site.text.rpartition(".")[2][:1].islower() else "the model"
    return "the model"


def only_converts(site: Site) -> tree.Stmt | None:
    """The statement, if it is `model.to(...)` or `model = model.to(...)` and nothing more."""
    model, statement = receiver(site), site.source.parents[site.node]
    if model is None or not is_repeatable(model.node):
        return None
    match statement:
        case tree.ExprStmt():
            return statement
        case tree.Assign([target], None) if site.source.text(target) == model.text:
            return statement
    return None


def drop_conversion(site: Site) -> Splice:
    statement = only_converts(site)
    return remove_statement(site.at(statement)) if statement else replace_method(site, "")


def convert_only_if(site: Site, condition: str) -> list[Splice]:
    """Puts a statement that only converts under an `if`. `condition` has a `{}` for the model."""
    statement, model = only_converts(site), receiver(site)
    indent = indentation(site.at(statement)) if statement else None
    if statement is None or model is None or indent is None or "\n" in site.text:
        return []
    step = "\t" if "\t" in indent or "\n\t" in site.source.document.text else "    "
    header = f"if {condition.format(model.text)}:\n{indent}{step}"
    return [Splice(site.source, statement.start, statement.start, header)]

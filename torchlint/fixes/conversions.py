"""Edits to a call such as `model.to(device)`, which returns its receiver."""

from __future__ import annotations

from torchlint.fixes.patch import Splice, is_repeatable, only_if, remove_statement, replace_method
from torchlint.flow.events import Site
from torchlint.library.nn.modules import gives_itself
from torchlint.source import tree


def subject(site: Site, otherwise: str = "the model") -> str:
    """What a message calls the receiver of a method, looking through calls that return theirs."""
    model = site.receiver
    while model and isinstance(model.node, tree.Call) and isinstance(method := model.node.func, tree.Attribute):
        model = model.receiver if gives_itself(method.name) else None
    is_short = model and is_repeatable(model.node) and len(model.text) <= 40 and model.text.isprintable()
    return f"`{model.text}`" if model and is_short else otherwise


def only_converts(site: Site) -> tree.Stmt | None:
    """The statement, if it is `model.to(...)` or `model = model.to(...)` and nothing more."""
    model, statement = site.receiver, site.source.parents[site.node]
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
    statement, model = only_converts(site), site.receiver
    return only_if(site.at(statement), condition.format(model.text)) if statement and model else []

"""Whether a program can tell a library's function or class from its successor, other than by calling it."""

from __future__ import annotations

from torchlint.detectors.api.uses import ChangedApiUsed
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.fixes.safety.process import may_be_patched
from torchlint.fixes.safety.program import Program, is_called
from torchlint.fixes.safety.uses import all_uses
from torchlint.flow.events import Site
from torchlint.library.core.versions import Share, Versions
from torchlint.source import tree

# What the old and the new class have in common.
_MEMBERS = frozenset(
    """scale unscale_ step update get_scale is_enabled state_dict load_state_dict get_growth_factor set_growth_factor
    get_backoff_factor set_backoff_factor get_growth_interval set_growth_interval __enter__ __exit__ fast_dtype
    forward to cuda cpu""".split()
)
_ONLY_CALL_THEIR_ITEMS = ("torchvision.transforms.Compose",)
_GIVE_A_NAMED_TUPLE = ("torch.qr",)  # whose type is named after the function
_OF_A_MISSING_API = (ImportError, AttributeError, TypeError, RuntimeError)


def is_interchangeable(program: Program, event: ChangedApiUsed, versions: Versions) -> bool:
    site, change = event.scene.site, event.change
    still_there = change.older_than(change.removed, versions)
    if not event.alias and not _is_always_that_name(program, event):
        return False
    if program.once(may_be_patched, program, site.source, event.name):
        return False
    if still_there is not Share.ALL and may_be_caught(program, site, *_OF_A_MISSING_API):
        return False
    if change.keyword or still_there is Share.NONE:
        return True
    is_a_class = change.name.rpartition(".")[2].lstrip("_")[:1].isupper()
    if not is_a_class and (change.is_private or change.name.startswith("torch._six.")):  # two names for one object
        return True

    def is_only_called(use: Site) -> bool:
        if is_called(use) and is_a_class:
            return all_uses(program, [use.parent], lambda instance: _minds_no_class(program, instance))
        if is_called(use) and change.name in _GIVE_A_NAMED_TUPLE:
            return all_uses(program, [use.parent], lambda result: _takes_it_apart(program, result))
        return is_called(use) or _is_a_decorator(use)

    if event.alias:
        variables, name = program.variables(site.source), event.alias.bound
        uses = program.reads(site, name, variables.reads(variables.owner(site.node, name), name))
    else:
        uses = [site.at(site.node.func) if isinstance(site.node, tree.Call) else site]
    return all_uses(program, uses, is_only_called)


def _is_always_that_name(program: Program, event: ChangedApiUsed) -> bool:
    """A variable may hold another library's function on another path."""
    site = event.scene.site
    site = site.parent if isinstance(site.node, tree.Argument) else site
    return (program.callee(site) if isinstance(site.node, tree.Call) else program.library_name(site)) == event.name


def _minds_no_class(program: Program, instance: Site) -> bool:
    """An instance of the new class is none of the old, which `isinstance`, `type` and `repr` would show."""
    parent = instance.parent
    match parent.node:
        case tree.Attribute(_, "to" | "cuda" | "cpu") if is_called(parent):
            return all_uses(program, [parent.parent], lambda moved: _minds_no_class(program, moved))
        case tree.Attribute(_, name):
            return name in _MEMBERS
        case tree.WithItem(_, None):
            return True
        case tree.Display("list") if isinstance(parent.parent.node, tree.Argument):
            call = parent.parent.parent
            return isinstance(call.node, tree.Call) and program.callee(call) in _ONLY_CALL_THEIR_ITEMS
    return is_called(instance) or _is_a_decorator(instance)


def _takes_it_apart(program: Program, result: Site) -> bool:
    match result.parent.node:
        case tree.Assign([tree.Display()]) | tree.Subscript() | tree.Starred() | tree.Attribute(_, "Q" | "R"):
            return True
        case tree.Argument() if isinstance((call := result.parent.parent).node, tree.Call):
            return program.callee(call) in ("builtins.tuple", "builtins.list")
    return False


def _is_a_decorator(site: Site) -> bool:
    return isinstance(site.parent.node, tree.FunctionDef)

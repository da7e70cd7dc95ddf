"""Rewrites a use of changed API so that it gives the same result: same dtype, same shape, and every argument kept."""

from __future__ import annotations

from typing import NamedTuple

from torchlint.detectors.api.uses import ChangedApiUsed
from torchlint.fixes.arguments import (
    choose_by,
    may_pass,
    remove_argument,
    rename_keyword,
    siblings,
)
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, Splice, add_argument, replace
from torchlint.fixes.renaming import rename, rename_import
from torchlint.fixes.safety.program import Program
from torchlint.fixes.safety.successors import is_interchangeable
from torchlint.fixes.successors import ADAPTERS
from torchlint.flow.events import Site
from torchlint.library.core.specs import spec_of
from torchlint.library.core.versions import Share, Versions
from torchlint.source import tree


class _Rewrite(NamedTuple):
    message: str
    splices: list[Splice]
    is_exact: bool = True


def migrate(event: ChangedApiUsed, versions: Versions, program: Program) -> Patch | None:
    """It is unsafe if some allowed release lacks the new form, or the program may tell the two apart."""
    lacking = event.change.lacking_successor(versions)
    rewrite = None if lacking is Share.ALL else _argument(event) if event.change.keyword else _name(event)
    if rewrite is None:
        return None
    is_safe = rewrite.is_exact and lacking is Share.NONE and is_interchangeable(program, event, versions)
    return Patch("safe" if is_safe else "unsafe", rewrite.message, rewrite.splices)


def _name(event: ChangedApiUsed) -> _Rewrite | None:
    site, change = event.scene.site, event.change
    if change.successor is None or change.name != event.name or change.name.startswith("torch.Tensor."):
        return None
    message = f"Use `{change.successor}`"
    if event.alias:
        return _Rewrite(message, rename_import(site, event.alias, change.successor)) if change.is_renamed else None
    callee = site.at(site.node.func) if isinstance(site.node, tree.Call) else site
    renaming = rename(callee, change.name, change.successor)
    if change.is_renamed or not renaming:
        return _Rewrite(message, renaming)
    adapt = ADAPTERS.get(change.name)
    if adapt is None or not isinstance(site.node, tree.Call) or any(each.star for each in site.node.arguments):
        return None
    if any(each.end == site.node.end for each in site.node.arguments):  # a generator in the call's parentheses
        return None
    adapted = adapt(site, site.node.arguments, change.name)
    if adapted is None:
        return None
    return _Rewrite(message, list(dict.fromkeys([*renaming, *adapted.splices])), adapted.is_exact)


def _argument(event: ChangedApiUsed) -> _Rewrite | None:
    site, change = event.scene.site, event.change
    match site.node:
        case tree.Call(_, arguments) if change.keyword == "use_reentrant":
            hiding = ("**",) if event.name.endswith(".checkpoint") else ("*", "**")
            splices = [] if any(each.star in hiding for each in arguments) else add_argument(site, "use_reentrant=True")
            return _Rewrite("Pass the present default, `use_reentrant=True`", splices)
        case tree.Argument(star="**"):  # the key is written elsewhere
            return None
        case tree.Argument() if change.is_renamed and change.successor:
            splices = rename_keyword(site, change.successor)
            return _Rewrite(f"Rename it to `{change.successor}`", splices, not _may_run_remote_code(site))
        case tree.Argument(tree.Constant(is_verbose), "verbose") if "lr_scheduler" in event.name:
            return _Rewrite("Drop `verbose`", remove_argument(site), is_exact=not is_verbose)
        case tree.Argument(_, "pretrained") if (weights := spec_of(event.name).legacy_weights) and not may_pass(
            site, "weights"
        ):
            splice = choose_by(site, "weights", f'"{weights}"', "None")
            return _Rewrite("Name the weights", [splice])
        case tree.Argument(tree.Constant(is_on), "load_in_8bit" | "load_in_4bit"):
            return _quantization(site) if is_on else _Rewrite("Drop it", remove_argument(site))
    return None


def _quantization(site: Site) -> _Rewrite | None:
    """`from_pretrained` used to pass the other options of bitsandbytes on too."""
    others = [each.keyword or "" for each in siblings(site) if each is not site.node]
    package = module_name(site, "transformers")
    if not package or may_pass(site, "quantization_config"):
        return None
    if any(each.startswith(("bnb_", "llm_int8_", "load_in_")) for each in others):
        return None
    splice = replace(site, f"quantization_config={package.name}.BitsAndBytesConfig({site.text})")
    return _Rewrite("Pass it in a `BitsAndBytesConfig`", [*package.splices, splice], not _may_run_remote_code(site))


def _may_run_remote_code(argument: Site) -> bool:
    """A model's own `from_pretrained` may look for the old keyword."""
    return may_pass(argument, "trust_remote_code")

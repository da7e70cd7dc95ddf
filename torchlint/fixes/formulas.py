"""Puts torch's own function in the place of a formula that is written out."""

from __future__ import annotations

from torchlint.detectors.advice.formulas import FormulaWrittenOut
from torchlint.fixes.imports import ModuleName, module_name
from torchlint.fixes.patch import Patch, is_atomic, replace
from torchlint.source import tree


def use_function(event: FormulaWrittenOut) -> Patch | None:
    """Never safe: the last digits change, which is the point."""
    site = event.scene.site
    if "#" in site.text or (event.function == "logsumexp" and not _suits_logsumexp(event)):
        return None
    operand, options = site.at(event.operand).text, [site.at(each).text for each in event.options]
    message = f"Use `{event.function}`"
    if event.callee is None:
        receiver = operand if is_atomic(event.operand) and "\n" not in operand else f"({operand})"
        return Patch("unsafe", message, [replace(site, f"{receiver}.{event.function}({', '.join(options)})")])
    if isinstance(event.callee, tree.Attribute):
        torch: ModuleName | None = ModuleName(site.at(event.callee.value).text, [])
    else:
        torch = module_name(site, "torch")
    if torch is None:
        return None
    call = f"{torch.name}.{event.function}({', '.join([operand, *options])})"
    return Patch("unsafe", message, [*torch.splices, replace(site, call)])


def _suits_logsumexp(event: FormulaWrittenOut) -> bool:
    """Unlike `sum`, it needs a dimension and takes no dtype."""
    if any(each.star or each.keyword not in (None, "dim", "keepdim") for each in event.options):
        return False
    dimension = next((each.value for each in event.options if each.keyword in (None, "dim")), None)
    return dimension is not None and not (isinstance(dimension, tree.Constant) and dimension.value is None)

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.assignments import AttributeIgnored
from torchlint.fixes.patch import Patch, Splice
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree

_ADVICE = {
    "tensor": ("a tensor has no flag", "assign `requires_grad`"),
    "data": ("`.data` is a new tensor each time, with its own", "assign `requires_grad` on the parameter itself"),
    "module": ("a module's layers don't follow its", "call `.requires_grad_(False)`, or `.eval()` for the mode"),
    "optimizer": ("an optimizer never reads its attribute", "assign it in each of `optimizer.param_groups`"),
}


@rule(
    "TL610",
    "ineffective-assignment",
    "An assignment such as `module.requires_grad = False` does nothing",
    on=AttributeIgnored,
    aliases=("TOR002",),
)
def check(event: AttributeIgnored, context: Context) -> Iterator[Report]:
    problem, advice = _ADVICE[event.receiver]
    if event.scene.needs_no_coincidence() and not event.is_read_back:
        yield Report("error", f"{problem} `{event.name}`", "silently does nothing", advice, fix=lambda: _fix(event))


def _fix(event: AttributeIgnored) -> Patch | None:
    site = event.scene.site
    target, statement = site.node, site.parent.node
    if not isinstance(target, tree.Attribute) or not isinstance(statement, tree.Assign) or statement.value is None:
        return None
    if event.receiver == "tensor":
        return Patch(
            "unsafe", "Assign `requires_grad`", [Splice(site.source, target.dot, target.end, ".requires_grad")]
        )
    if event.receiver != "module" or event.name == "training" or statement.targets != [target]:
        return None
    call = f".requires_grad_({site.at(statement.value).text})"
    return Patch("unsafe", "Call `requires_grad_`", [Splice(site.source, target.dot, statement.end, call)])

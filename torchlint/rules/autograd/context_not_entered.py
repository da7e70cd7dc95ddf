from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.contexts import ContextNotEntered
from torchlint.fixes.patch import Patch, Splice, append
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree

_WORDING = {
    "discarded": ("as a statement of its own does nothing", "use it in a `with`, or as a decorator"),
    "joined": ("is not entered, since `a and b` gives only `b`", "separate the two with a comma"),
    "not called": ("is a class, and `with` needs an instance", "add `()`"),
}


@rule(
    "TL509",
    "context-not-entered",
    "`no_grad` or `autocast` is written so that it never takes effect",
    on=ContextNotEntered,
    is_local=True,
)
def check(event: ContextNotEntered, context: Context) -> Iterator[Report]:
    problem, advice = _WORDING[event.how]
    label = "raises" if event.how == "not called" else "has no effect"
    yield Report("error", f"`{event.name}` {problem}", label, advice, fix=lambda: _fix(event, context))


def _fix(event: ContextNotEntered, context: Context) -> Patch | None:
    site = event.scene.site
    if event.how == "not called":
        is_always_the_class = context.program.library_name(site) == event.name
        is_safe = is_always_the_class and not may_be_caught(context.program, site, TypeError, AttributeError)
        return Patch("safe" if is_safe else "unsafe", "Call it", append(site, "()"))
    both = site.parent.node
    if isinstance(both, tree.BoolOp) and site.source.document.text[both.left.end : both.right.start].strip() == "and":
        return Patch("unsafe", "Enter both", [Splice(site.source, both.left.end, both.right.start, ", ")])
    return None

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.backward import SavedValueOverwritten
from torchlint.fixes.patch import Patch, is_atomic, replace
from torchlint.flow.events import Note, Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule("TL505", "inplace-on-saved", "A result that `backward` needs is changed in place", on=SavedValueOverwritten)
def check(event: SavedValueOverwritten, context: Context) -> Iterator[Report]:
    if not event.backward.error_is_expected and event.backward.is_inevitable(event.guard):
        yield Report(
            "error",
            "this overwrites a value that the backward pass needs",
            label="changes it in place",
            help="write `x = x + y` for `x += y`, or change a `.clone()`",
            trace=(*event.trace, Note(event.backward.site, "this raises RuntimeError")),
            fix=lambda: _fix(event.scene.site),
        )


def _fix(site: Site) -> Patch | None:
    match site.node:
        case tree.AugAssign(tree.Name(name), operator, value):
            operand = site.at(value).text if is_atomic(value) else f"({site.at(value).text})"
            return Patch("unsafe", "Make a new tensor", [replace(site, f"{name} = {name} {operator} {operand}")])
    return None

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.shapes import ViewAcrossStrides
from torchlint.fixes.patch import Patch, Splice
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.shapes.reporting import reported
from torchlint.source import tree


@rule("TL654", "view-needs-contiguous", "`view` merges axes that aren't in order in memory", on=ViewAcrossStrides)
def check(event: ViewAcrossStrides, context: Context) -> Iterator[Report]:
    yield reported(event, fix=partial(_reshaped, event.scene.site))


def _reshaped(site: Site) -> Patch | None:
    """Unsafe, since a write through the result is lost where `reshape` copies."""
    match site.node:
        case tree.Call(tree.Attribute(_, "view") as method, arguments) if not any(each.keyword for each in arguments):
            return Patch(
                "unsafe", "Use `reshape`", [Splice(site.source, method.end - len("view"), method.end, "reshape")]
            )
    return None

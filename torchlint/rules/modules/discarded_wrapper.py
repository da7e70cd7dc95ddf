from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.discarded import WrapperDiscarded
from torchlint.fixes.patch import Patch, Splice, is_own_variable
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted
from torchlint.source.testing import is_a_test_module


@rule(
    "TL621",
    "discarded-wrapper",
    "The result of `torch.compile` or of a parallel wrapper is thrown away",
    on=WrapperDiscarded,
    is_local=True,
)
def check(event: WrapperDiscarded, context: Context) -> Iterator[Report]:
    scene = event.scene
    if scene.is_possible() and not scene.error_is_expected and not is_a_test_module(scene.site.source):
        yield Report(
            "warning",
            f"`{event.name}` gives a wrapper, and leaves {quoted(event.wrapped, 'its argument')} as it was",
            label="the result is thrown away",
            help="assign the result",
            fix=lambda: _fix(scene.site, event.wrapped),
        )


def _fix(call: Site, wrapped: Site) -> Patch | None:
    if not is_own_variable(wrapped):
        return None
    start = call.parent.node.start
    return Patch("unsafe", "Assign the result", [Splice(call.source, start, start, f"{wrapped.text} = ")])

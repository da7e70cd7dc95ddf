from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.losses import LossBuiltFromData
from torchlint.fixes.patch import Patch, Splice
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule("TL517", "loss-class-as-function", "A loss class is called with the data", on=LossBuiltFromData)
def check(event: LossBuiltFromData, context: Context) -> Iterator[Report]:
    if event.scene.is_possible() and not event.scene.error_is_expected:
        yield Report(
            "error",
            f"`{event.kind}` is a class, and takes these tensors for its options",
            label="computes no loss",
            help=f"write `{event.kind}()(output, target)`",
            fix=lambda: _fix(event.scene.site),
        )


def _fix(site: Site) -> Patch | None:
    call = site.node
    if not isinstance(call, tree.Call) or len(call.arguments) != 2:
        return None
    return Patch("unsafe", "Make the loss, then call it", [Splice(site.source, call.paren, call.paren, "()")])

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.conversions import ConversionDropped
from torchlint.fixes.conversions import subject
from torchlint.fixes.patch import Patch, Splice, is_own_variable
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree
from torchlint.source.uses import is_read_later


@rule(
    "TL105",
    "discarded-conversion",
    "The result of a tensor's `.to()` or `.cuda()` is thrown away",
    on=ConversionDropped,
    is_local=True,
    is_default=False,
)
def check(event: ConversionDropped, context: Context) -> Iterator[Report]:
    scene = event.scene
    tensor = subject(scene.site, "")  # a new one is moved and dropped to warm the GPU up
    is_harmless = scene.error_is_expected or event.is_shown or event.is_followed_by_release
    if tensor and event.is_of_a_tensor and scene.needs_no_coincidence() and not is_harmless:
        yield Report(
            "warning",
            f"`.{event.method}()` gives a new tensor, and leaves {tensor} as it was",
            label="the result is thrown away",
            help="assign the result",
            fix=lambda: _fix(event),
        )


def _fix(event: ConversionDropped) -> Patch | None:
    site, tensor = event.scene.site, event.scene.site.receiver
    if tensor is None or not event.can_be_rebound or not is_own_variable(tensor):
        return None
    if isinstance(tensor.node, tree.Name) and not is_read_later(tensor.source, site.parent.node, tensor.node.id):
        return None  # it is a loop's variable, say, and the tensor in the list would stay as it was
    start = site.parent.node.start
    return Patch("unsafe", "Assign the result", [Splice(site.source, start, start, f"{tensor.text} = ")])

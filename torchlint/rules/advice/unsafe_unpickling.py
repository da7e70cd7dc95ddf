from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.api.compatibility import has_a_fallback, is_behind_a_version_check, is_patched
from torchlint.detectors.api.standing import is_called_by_name
from torchlint.detectors.checkpoints.loads import CheckpointRead
from torchlint.fixes.patch import Patch, add_argument
from torchlint.library.core.versions import LACKS_WEIGHTS_ONLY, UNPICKLES_ANYTHING, Share
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree

_LABEL = "runs whatever code the file holds"


@rule(
    "TL901",
    "unsafe-unpickling",
    "`torch.load` may run code from the file",
    on=CheckpointRead,
    is_local=True,
    is_default=False,
    aliases=("TOR102",),
)
def check(event: CheckpointRead, context: Context) -> Iterator[Report]:
    if event.weights_only in (True, "?") or context.versions.share(LACKS_WEIGHTS_ONLY) is Share.ALL:
        return
    if event.weights_only is False:
        advice = "unless you trust the file, keep only tensors and plain values in it, and pass `weights_only=True`"
        yield Report("advice", "`weights_only=False` unpickles anything", _LABEL, advice)
    elif (share := context.versions.share(UNPICKLES_ANYTHING)) is not Share.NONE:
        yield Report(
            "advice",
            "`torch.load` without `weights_only` unpickles anything"
            + ("" if share is Share.ALL else f" in {UNPICKLES_ANYTHING}"),
            _LABEL,
            help="pass `weights_only=True`"
            + ("" if share is Share.ALL else f", or require torch>={UNPICKLES_ANYTHING.version}"),
            fix=lambda: _fix(event, context),
        )


def _fix(event: CheckpointRead, context: Context) -> Patch | None:
    site = event.scene.site
    if not isinstance(site.node, tree.Call) or context.versions.share(LACKS_WEIGHTS_ONLY) is not Share.NONE:
        return None
    has_own_unpickler = sum(not each.keyword for each in site.node.arguments) > 2
    if has_own_unpickler or any(each.star for each in site.node.arguments) or event.refused_object(context.analysis):
        return None
    if has_a_fallback(event, context.analysis) or is_behind_a_version_check(event, context.analysis):
        return None
    if is_patched(site, "torch.load") or not is_called_by_name(site, "torch.load"):
        return None
    return Patch("unsafe", "Pass `weights_only=True`", add_argument(site, "weights_only=True"))

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.empty_weights import StateRestored
from torchlint.fixes.conversions import subject
from torchlint.fixes.patch import Patch, add_argument
from torchlint.library.core.versions import LACKS_ASSIGN, Share
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule("TL204", "load-into-meta", "Weights are loaded into an empty or offloaded model", on=StateRestored)
def check(event: StateRestored, context: Context) -> Iterator[Report]:
    scene = event.scene
    for guard, placement in event.empty:
        if scene.is_inevitable(-event.assigns, given=guard):
            yield Report(
                "error",
                f"{subject(scene.site)} is on the meta device, so `load_state_dict` loads nothing",
                label="there is no storage to copy into",
                help="pass `assign=True`, or call `to_empty(device=...)` first",
                trace=placement.trace,
                fix=lambda: _assign(event, context),
            )
    for mapped in event.mapped:
        if mapped.dispatch.may_offload and mapped.relation != "parent" and scene.needs_no_coincidence(mapped.guard):
            yield Report(
                "error",
                f"`load_state_dict` loads nothing into the layers that {mapped.dispatch.description} offloads",
                label="offloaded layers keep their old weights, with only a warning",
                help="load the weights before the model is dispatched, or load the model onto a single device",
                trace=mapped.dispatch.trace + mapped.link,
            )


def _assign(event: StateRestored, context: Context) -> Patch | None:
    site = event.scene.site
    assert isinstance(site.node, tree.Call)
    may_be_given = len(site.node.arguments) > 2 or any(
        each.star or each.keyword == "assign" for each in site.node.arguments
    )
    # New Parameter objects would leave an existing optimizer with the old ones.
    has_optimizer = any(each.has_optimizer for each in context.analysis.events_at(site.node, StateRestored))
    if may_be_given or has_optimizer or context.versions.share(LACKS_ASSIGN) is Share.ALL:
        return None
    return Patch("unsafe", "Pass `assign=True`", add_argument(site, "assign=True"))

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.fine_tuning.adapters import FrozenAdapterTrained
from torchlint.fixes.patch import Patch, add_argument, replace
from torchlint.flow.events import Note, Site
from torchlint.project.slicing.flows import argument
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule("TL257", "frozen-adapter-trained", "An adapter is loaded frozen, and then trained", on=FrozenAdapterTrained)
def check(event: FrozenAdapterTrained, context: Context) -> Iterator[Report]:
    if event.training.needs_no_coincidence(event.guard):
        yield Report(
            "error",
            f"the adapter is {'loaded' if event.is_loaded else 'made'} frozen, so the model has nothing to train",
            label="training raises RuntimeError, or silently changes nothing",
            help="pass `is_trainable=True`" if event.is_loaded else "drop `inference_mode=True`",
            trace=(Note(event.training.site, "the model is trained"),),
            fix=lambda: _load_trainable(event.scene.site) if event.is_loaded else None,
        )


def _load_trainable(site: Site) -> Patch | None:
    if not isinstance(site.node, tree.Call) or any(each.star for each in site.node.arguments):
        return None
    given = argument(site.node, None, "is_trainable")
    splices = [replace(site.at(given), "True")] if given else add_argument(site, "is_trainable=True")
    return Patch("unsafe", "Pass `is_trainable=True`", splices)

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.checkpoints.best_weights import SnapshotOutdated
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, replace
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL304",
    "aliased-best-weights",
    "A `state_dict()` is kept as the best one while training goes on",
    on=SnapshotOutdated,
)
def check(event: SnapshotOutdated, context: Context) -> Iterator[Report]:
    if event.scene.is_possible(event.guard):
        yield Report(
            "error",
            "`state_dict()` gives the live tensors, which further training changes",
            label="is no copy",
            help="keep `copy.deepcopy(model.state_dict())`",
            trace=event.trace,
            fix=lambda: _fix(event.scene.site),
        )


def _fix(site: Site) -> Patch | None:
    copy = module_name(site, "copy")
    if copy is None:
        return None
    return Patch("unsafe", "Copy the weights", [*copy.splices, replace(site, f"{copy.name}.deepcopy({site.text})")])

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.ranks import GlobalRankUsedAsGpu
from torchlint.rules.rule import Context, Report, rule


@rule("TL702", "global-rank-as-device", "The global rank is used as the index of a GPU", on=GlobalRankUsedAsGpu)
def check(event: GlobalRankUsedAsGpu, context: Context) -> Iterator[Report]:
    scene = event.scene
    if (
        scene.is_inevitable(event.guard)
        and not scene.error_is_expected
        and not event.is_on_one_machine(context.analysis, context.project)
    ):
        yield Report(
            "warning",
            "the global rank is used as the index of a GPU",
            label="is out of range on every machine but the first",
            help='use `int(os.environ["LOCAL_RANK"])`',
            trace=(event.origin,),
            cause=event.origin.site,
        )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.big_models.training import SpreadModelDistributed
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL208",
    "auto-map-in-distributed",
    "A model with an automatic `device_map` is trained by several processes",
    on=SpreadModelDistributed,
)
def check(event: SpreadModelDistributed, context: Context) -> Iterator[Report]:
    scene = event.scene
    expects_several = event.accelerator is not None and event.accelerator.expects_several_processes
    for mapped in event.mapped:
        is_distributed = scene.is_inevitable(mapped.guard, given=event.is_distributed)
        if is_distributed or (expects_several and scene.is_possible() and not scene.is_possible(-mapped.guard)):
            yield Report(
                "error" if is_distributed and event.raises else "warning",
                f"with {mapped.dispatch.description}, every process spreads its own copy over all the GPUs",
                label="raises ValueError with several processes"
                if event.raises
                else "the processes compete for every GPU",
                help='drop the map, or give each process one GPU with `device_map={"": local_rank}`',
                trace=mapped.dispatch.trace + mapped.link,
            )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.library.parallel import SpreadModelDistributed
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL208",
    "auto-map-in-distributed",
    "A model with an automatic `device_map` is trained by several processes",
    on=SpreadModelDistributed,
)
def check(event: SpreadModelDistributed, context: Context) -> Iterator[Report]:
    scene = event.scene
    expects_several = event.accelerator is not None and "expects several processes" in event.accelerator.hints
    for mapped in event.mapped:
        is_distributed = scene.certain(mapped.guard, given=event.is_distributed)
        if is_distributed or (expects_several and scene.always(mapped.guard)):
            yield Report(
                "error" if is_distributed and event.raises else "warning",
                f"with {mapped.dispatch.description}, every process spreads its own copy over all the GPUs",
                label="raises ValueError with several processes"
                if event.raises
                else "the processes compete for every GPU",
                help='drop the map, or give each process one GPU with `device_map={"": local_rank}`',
                trace=mapped.dispatch.trace + mapped.link,
            )

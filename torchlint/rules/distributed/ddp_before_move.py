from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.wrappers import WrappedOnTheCpu
from torchlint.rules.rule import Context, Report, rule


@rule("TL707", "ddp-before-move", "DDP gets `device_ids` for a model that is still on the CPU", on=WrappedOnTheCpu)
def check(event: WrappedOnTheCpu, context: Context) -> Iterator[Report]:
    scene = event.scene
    if (
        not scene.error_is_expected
        and scene.needs_no_coincidence(event.guard, event.names_gpus)
        and event.is_never_moved
    ):
        yield Report(
            "error",
            "`device_ids` names a GPU, but the model is still on the CPU",
            label="raises ValueError",
            help="move the model before it is wrapped",
            trace=event.placement.trace,
        )

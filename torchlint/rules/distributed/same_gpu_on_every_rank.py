from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.shared_gpu import GpuShared
from torchlint.rules.rule import Context, Report, rule


@rule("TL716", "same-gpu-on-every-rank", "Every process puts its model on the same GPU", on=GpuShared)
def check(event: GpuShared, context: Context) -> Iterator[Report]:
    if event.scene.is_possible() and event.is_evident(context.project):
        why = ", since none chooses its own with `torch.cuda.set_device`" if event.is_the_current_one else ""
        yield Report(
            "error",
            f"all processes of a machine have this model on one GPU{why}",
            label="NCCL refuses that",
            help="use the local rank as the index of the GPU",
            trace=event.trace,
        )

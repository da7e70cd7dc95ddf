from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.distributed.collectives import CpuTensorSentToNccl
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL705", "collective-on-cpu", "A CPU tensor is given to a collective under NCCL", on=CpuTensorSentToNccl)
def check(event: CpuTensorSentToNccl, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.is_evident(context.project):
        backend = "the process group uses NCCL" if event.backend else "a job on GPUs uses NCCL"
        yield Report(
            "error" if event.backend else "warning",
            f"{quoted(event.written, 'the tensor')} is on the CPU, but {backend}",
            label="raises RuntimeError",
            help="make the tensor on this process's GPU",
            trace=event.backend + event.placement.trace,
        )

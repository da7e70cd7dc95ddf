from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.hard_coded_cuda import CudaCalledUnguarded
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, only_if
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule(
    "TL104", "unguarded-cuda-call", "A call needs a GPU, in code that offers to run without one", on=CudaCalledUnguarded
)
def check(event: CudaCalledUnguarded, context: Context) -> Iterator[Report]:
    if not event.scene.handlers and event.scene.is_possible():
        yield Report(
            "warning" if event.is_a_setting else "error",
            f"`{event.api}` needs a GPU, but this code is meant to run without one too",
            label="raises on a machine with no GPU",
            help="call it only if `torch.cuda.is_available()`",
            trace=(event.offer,),
            fix=lambda: _fix(event),
            cause=(event.offer.site, event.api),  # with no GPU, the run ends at the first
        )


def _fix(event: CudaCalledUnguarded) -> Patch | None:
    site = event.scene.site
    torch = module_name(site, "torch")
    if torch is None or not isinstance(site.parent.node, tree.ExprStmt):
        return None
    splices = only_if(site.parent, f"{torch.name}.cuda.is_available()")
    return Patch("unsafe", "Call it only if there is a GPU", [*torch.splices, *splices]) if splices else None

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.structure import TensorAssignedOverParameter
from torchlint.rules.rule import Context, Report, rule


@rule(
    "TL609",
    "tensor-over-parameter",
    "A plain tensor is assigned in place of a parameter",
    on=TensorAssignedOverParameter,
)
def check(event: TensorAssignedOverParameter, context: Context) -> Iterator[Report]:
    if not event.scene.error_is_expected and event.scene.is_inevitable(event.guard):
        yield Report(
            "error",
            f"`{event.name}` is a parameter, and a plain tensor can't take its place",
            label="raises TypeError",
            help="wrap the tensor in `nn.Parameter`, or copy it in under `torch.no_grad()`",
        )

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.devices.host_reads import ReadOnHost
from torchlint.fixes.host_reads import prepare_for_numpy
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL506", "grad-tensor-to-numpy", "A tensor that autograd tracks is given to NumPy", on=ReadOnHost)
def check(event: ReadOnHost, context: Context) -> Iterator[Report]:
    for guard, gradient in event.tracked if not event.scene.error_is_expected else ():
        if event.scene.is_inevitable(guard) and event.api != "torchaudio.save":
            yield Report(
                "error",
                f"{quoted(event.written, 'a tensor')} requires a gradient, so `{event.api}` refuses it",
                label="raises RuntimeError",
                help="add `.detach()`, or compute it under `torch.no_grad()`",
                trace=gradient.trace,
                fix=partial(prepare_for_numpy, event, context.program, ".detach()", RuntimeError),
            )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.refused_devices import LegacyConstructorRefuses
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import severity_at


@rule(
    "TL115",
    "legacy-constructor-argument",
    "`torch.Tensor` or `torch.LongTensor` gets an argument that only `torch.tensor` takes",
    on=LegacyConstructorRefuses,
    is_local=True,
)
def check(event: LegacyConstructorRefuses, context: Context) -> Iterator[Report]:
    if event.scene.is_possible(event.guard) and not event.scene.error_is_expected:
        refused = "no device but the CPU" if event.place else f"no `{event.keyword}`"
        yield Report(
            severity_at(event.place) if event.place else "error",
            f"`{event.name}` takes {refused}",
            label="raises RuntimeError on a GPU" if event.place else "raises TypeError",
            help="use `torch.tensor` for data, or `torch.empty` for a size, with a `dtype=`",
        )

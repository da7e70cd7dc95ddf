from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from torchlint.detectors.devices.host_reads import ReadOnHost
from torchlint.fixes.patch import suffix_fix
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import quoted


@rule("TL603", "bfloat16-to-numpy", "A bfloat16 tensor is given to NumPy", on=ReadOnHost)
def check(event: ReadOnHost, context: Context) -> Iterator[Report]:
    for guard, dtype in event.dtypes if not event.scene.error_is_expected else ():
        if dtype.name == "bfloat16" and event.scene.is_inevitable(guard):
            yield Report(
                "error",
                f"{quoted(event.written, 'a tensor')} is bfloat16, which NumPy doesn't have",
                label="raises TypeError",
                help="cast it with `.float()` first",
                trace=dtype.trace,
                fix=partial(suffix_fix, event.written, ".float()"),
            )

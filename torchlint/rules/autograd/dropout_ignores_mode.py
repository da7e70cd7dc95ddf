from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.autograd.dropout import DropoutAlwaysOn
from torchlint.fixes.patch import Patch, add_argument, replace
from torchlint.rules.rule import Context, Report, rule

_ADVICE = {
    "function": "pass `training=self.training`; `training=True` says that it is meant",
    "layer": "make the layer in `__init__`, so that `eval()` reaches it",
    "attention": "pass 0.0 as `dropout_p` unless `self.training`",
}


@rule(
    "TL512", "dropout-ignores-mode", "Dropout in `forward` stays on after `eval()`", on=DropoutAlwaysOn, is_local=True
)
def check(event: DropoutAlwaysOn, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        label = "makes predictions random"
        yield Report(
            "warning", "this dropout stays on after `eval()`", label, _ADVICE[event.how], fix=lambda: _fix(event)
        )


def _fix(event: DropoutAlwaysOn) -> Patch | None:
    if event.how == "attention" and event.rate:
        splices = [replace(event.rate, f"{event.rate.text} if {event.module}.training else 0.0")]
    else:
        splices = add_argument(event.scene.site, f"training={event.module}.training") if event.how == "function" else []
    return Patch("unsafe", "Follow the module's mode", splices)

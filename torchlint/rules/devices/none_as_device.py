from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.invalid_devices import NoneUsedAsDevice
from torchlint.findings import Applicability
from torchlint.fixes.imports import module_name
from torchlint.fixes.patch import Patch, is_atomic, is_repeatable, replace
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.fixes.safety.receivers import runs_no_project_code
from torchlint.flow.events import Note
from torchlint.flow.values.base import Supply
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule("TL101", "none-as-device", "None reaches a place that needs a device", on=NoneUsedAsDevice)
def check(event: NoneUsedAsDevice, context: Context) -> Iterator[Report]:
    scene, none = event.scene, event.none
    if scene.error_is_expected or not scene.needs_no_coincidence(event.guard):
        return
    is_direct = not scene.is_possible(-event.guard) or scene.is_reached_whenever(event.guard)
    if none.supply is Supply.PARAMETER and not is_direct:  # callers who take this branch may all pass the argument
        return
    is_in_the_source = (
        none.supply not in (Supply.OUTSIDE, Supply.LAUNCHER)
        and is_direct
        and scene.is_possible(event.guard, by_default=True)
    )
    trace = () if event.expression and event.expression == none.site else none.trace
    if event.text:
        message, label = f"None makes the device string {event.text!r}, which is invalid", "raises RuntimeError"
        if event.expression and scene.site.node not in event.expression.source.ancestors(event.expression.node):
            trace += (Note(event.expression, "None becomes part of the string"),)
    else:
        message = f"`{event.api}` gets None"
        label = "raises TypeError" if event.api == "torch.device" else "raises ValueError"
    yield Report(
        "error" if is_in_the_source else "warning",
        message,
        label,
        help="give the option a default from `LOCAL_RANK`"
        if none.supply is Supply.LAUNCHER
        else "choose a device for when it is None",
        trace=trace,
        fix=lambda: _fix(event, context),
    )


def _fix(event: NoneUsedAsDevice, context: Context) -> Patch | None:
    site = event.expression
    # A rank that fell back to 0 would put every process on one GPU.
    if site is None or event.none.supply is Supply.LAUNCHER:
        return None
    is_literal = isinstance(site.node, tree.Constant)
    if event.api == "torch.cuda.set_device" or (event.text and ":" in event.text):
        index = "0" if is_literal else f"{site.text} or 0" if is_atomic(site.node) else f"({site.text}) or 0"
        needs_parentheses = isinstance(site.source.parents[site.node], tree.Binary) and not is_literal
        return Patch("unsafe", "Fall back on GPU 0", [replace(site, f"({index})" if needs_parentheses else index)])
    if event.text or not is_repeatable(site.node) or (torch := module_name(site, "torch")) is None:
        return None
    fallback = f'"cuda" if {torch.name}.cuda.is_available() else "cpu"'
    # Not `or`, which would turn GPU 0 into the fallback.
    device = fallback if is_literal else f"{site.text} if {site.text} is not None else ({fallback})"
    call, program = event.scene.site, context.program
    is_safe = (
        program.callee(call) == "torch.device"
        and runs_no_project_code(program, site)
        and not may_be_caught(program, call, TypeError)
    )
    applicability: Applicability = "safe" if is_safe else "unsafe"
    return Patch(
        applicability, "Fall back on the GPU if there is one, else the CPU", [*torch.splices, replace(site, device)]
    )

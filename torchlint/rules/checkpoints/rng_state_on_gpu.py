from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.devices.cpu_arguments import RngStateRestored
from torchlint.findings import Applicability
from torchlint.fixes.arguments import operand
from torchlint.fixes.patch import Patch, replace, suffix_fix
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.rules.rule import Context, Report, rule
from torchlint.rules.wording import is_on, quoted, severity_at


@rule(
    "TL305",
    "rng-state-on-gpu",
    "A generator's state is mapped to the GPU with the rest of a checkpoint",
    on=RngStateRestored,
)
def check(event: RngStateRestored, context: Context) -> Iterator[Report]:
    scene, place = event.scene, event.placement.place
    if not scene.handlers and place.is_device and place.kind != "caller" and scene.is_inevitable(event.guard):
        yield Report(
            severity_at(place),
            f"{quoted(event.written, 'the state')} {is_on(place)}, but `set_rng_state` needs it on the CPU",
            label="raises TypeError",
            help="add `.cpu()`, or load the checkpoint onto the CPU",
            trace=event.placement.trace,
            fix=lambda: _fix(event, context),
        )


def _fix(event: RngStateRestored, context: Context) -> Patch | None:
    call, state, program = event.scene.site, event.written, context.program
    if state is None:
        return None
    function = program.callee(call)
    is_safe = bool(function) and not may_be_caught(program, call, TypeError)
    applicability: Applicability = "safe" if is_safe else "unsafe"
    if function != "torch.cuda.set_rng_state_all":
        return suffix_fix(state, ".cpu()", applicability)
    each_one = replace(state, f"[state.cpu() for state in {operand(state)}]")
    return Patch(applicability, "Bring each state to the CPU", [each_one])

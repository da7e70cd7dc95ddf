"""Makes a tensor fit to be read as a NumPy array."""

from __future__ import annotations

from torchlint.detectors.devices.host_reads import ReadOnHost
from torchlint.fixes.patch import Patch, is_atomic, replace, suffix_fix
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.fixes.safety.program import Program
from torchlint.fixes.safety.receivers import is_always_a_tensor
from torchlint.flow.events import Site


def prepare_for_numpy(event: ReadOnHost, program: Program, suffix: str, error: type[Exception]) -> Patch | None:
    """`suffix` leaves a tensor that could be read as it is, and `error` is what any other raised."""
    if event.listed_in:
        return _prepare_each(event, event.listed_in)
    is_safe = (
        event.api == ".numpy"
        and event.written is not None
        and is_always_a_tensor(program, event.written)
        and not may_be_caught(program, event.scene.site, error)
    )
    return suffix_fix(event.written, suffix, "safe" if is_safe else "unsafe")


def _prepare_each(event: ReadOnHost, items: Site) -> Patch | None:
    """The same edit for a device and for a gradient, so that the two findings share it. An item may be no tensor."""
    suffix = ".detach()" * bool(event.tracked) + ".cpu()"
    if not is_atomic(items.node):
        return None
    return Patch("unsafe", f"Add `{suffix}` to each tensor", [replace(items, f"[t{suffix} for t in {items.text}]")])

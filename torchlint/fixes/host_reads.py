"""Makes a tensor fit to be read as a NumPy array."""

from __future__ import annotations

from torchlint.fixes.patch import Patch, suffix_fix
from torchlint.fixes.safety.handlers import may_be_caught
from torchlint.fixes.safety.program import Program
from torchlint.fixes.safety.receivers import is_always_a_tensor
from torchlint.library.host_apis import ReadOnHost


def prepare_for_numpy(event: ReadOnHost, program: Program, suffix: str, error: type[Exception]) -> Patch | None:
    """`suffix` leaves a tensor that could be read as it is, and `error` is what any other raised."""
    is_safe = (
        event.api == ".numpy"
        and event.written is not None
        and is_always_a_tensor(program, event.written)
        and not may_be_caught(program, event.scene.site, error)
    )
    return suffix_fix(event.written, suffix, "safe" if is_safe else "unsafe")

"""The attributes that torch's own modules have."""

from __future__ import annotations

from torchlint.library.core.specs import spec_of


def module_lacks(name: str, kind: str = "torch.nn.Module") -> bool:
    """Private names and the many ways to register a hook aren't listed, so they may exist."""
    is_listed = any(name in spec_of(each).attributes for each in (kind, "torch.nn.Module"))
    return not is_listed and not name.startswith(("_", "register_"))

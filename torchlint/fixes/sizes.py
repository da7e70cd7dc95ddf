"""A layer's size."""

from __future__ import annotations

from torchlint.fixes.patch import Patch, replace
from torchlint.flow.events import Site
from torchlint.source import tree


def resized(argument: Site | None, size: object) -> Patch | None:
    """Only a size that is written out: a name may serve other layers too."""
    if not isinstance(size, int) or argument is None:
        return None
    is_literal = all(isinstance(each, tree.Constant | tree.Binary) for each in argument.node.walk())
    return Patch("unsafe", f"Make it {size}", [replace(argument, str(size))]) if is_literal else None

"""Code in a loop that may be meant for its last pass alone."""

from __future__ import annotations

from torchlint.flow.events import Scene
from torchlint.source import tree


def may_be_for_the_last_pass(scene: Scene) -> bool:
    """Whether it stands under a test such as `epoch == epochs - 1`."""
    for source, node in (scene.site, *scene.callers):
        for test in (each.test for each in source.ancestors(node) if isinstance(each, tree.If)):
            is_periodic = any(isinstance(each, tree.Binary) and each.operator == "%" for each in test.walk())
            is_counted = isinstance(test, tree.Compare) and not any(
                isinstance(getattr(each, "value", 0), str) for each in test.operands
            )
            if is_counted and not is_periodic:
                return True
    return False

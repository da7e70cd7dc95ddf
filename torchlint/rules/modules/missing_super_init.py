from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.modules.structure import BaseNotInitialized
from torchlint.fixes.patch import Patch, insert_line
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule(
    "TL611",
    "missing-super-init",
    "A module's `__init__` never calls `super().__init__()`",
    on=BaseNotInitialized,
    is_local=True,
)
def check(event: BaseNotInitialized, context: Context) -> Iterator[Report]:
    if event.scene.is_possible() and not event.scene.callers and not event.scene.error_is_expected:
        yield Report(
            "error",
            "`nn.Module` is never initialized",
            label="raises AttributeError once a layer is assigned, or the module is used",
            help="call `super().__init__()` first",
            fix=None if event.needs_arguments else lambda: _fix(event.scene.site),
        )


def _fix(site: Site) -> Patch | None:
    assert isinstance(site.node, tree.FunctionDef)
    first = next(
        (
            each
            for each in site.node.body
            if not isinstance(getattr(each, "value", None), tree.Constant) or isinstance(each, tree.Assign)
        ),
        None,
    )
    return (
        Patch("unsafe", "Call `super().__init__()`", insert_line(site.at(first), "super().__init__()", is_before=True))
        if first
        else None
    )

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.step_order import GradientsClearedBeforeStep
from torchlint.fixes.patch import Patch, insert_line, remove_statement
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule(
    "TL407", "zero-grad-before-step", "`zero_grad` stands between `backward` and `step`", on=GradientsClearedBeforeStep
)
def check(event: GradientsClearedBeforeStep, context: Context) -> Iterator[Report]:
    if event.scene.is_possible():
        yield Report(
            "error",
            "the gradients are cleared before the optimizer has used them",
            label="so nothing is ever trained",
            help="call `zero_grad()` after the step, or before `backward()`",
            trace=event.trace,
            fix=lambda: _fix(event.scene.site, event.step),
        )


def _fix(clearing: Site, step: Site) -> Patch | None:
    statement, source = clearing.parent, clearing.source
    if step.source is not source or not isinstance(statement.node, tree.ExprStmt):
        return None
    added = insert_line(step, statement.text) if step.parent.node in source.block(statement.node) else []
    return (
        Patch("unsafe", "Clear the gradients after the step", [remove_statement(statement), *added]) if added else None
    )

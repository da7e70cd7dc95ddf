from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.periodic_steps import PeriodMiswritten
from torchlint.fixes.patch import Patch, Splice
from torchlint.flow.events import Site
from torchlint.rules.rule import Context, Report, rule
from torchlint.source import tree


@rule(
    "TL417", "accumulation-test-wrong", "The test for every n-th batch is inverted, or never true", on=PeriodMiswritten
)
def check(event: PeriodMiswritten, context: Context) -> Iterator[Report]:
    if not event.scene.is_possible():
        return
    if event.lacks_parentheses:
        yield Report(
            "error",
            "`%` binds more tightly than `+`, so this doesn't count batches",
            label="the sum is never 0",
            help="put the sum in parentheses",
            trace=event.trace,
            fix=lambda: _parenthesize(event.scene.site),
        )
    else:
        yield Report(
            "error",
            "the optimizer steps on every batch except the one that ends an accumulation",
            label="this test is inverted",
            help="step where the remainder is 0",
            trace=event.trace,
            fix=lambda: _invert(event.scene.site),
        )


def _parenthesize(test: Site) -> Patch | None:
    match test.node:
        case tree.Compare([tree.Binary(counter, _, tree.Binary(one)), _]) if (
            test.source.document.text[counter.end : one.start].strip() == "+"
        ):
            edges = [Splice(test.source, counter.start, counter.start, "("), Splice(test.source, one.end, one.end, ")")]
            return Patch("unsafe", "Add parentheses", edges)
    return None


def _invert(test: Site) -> Patch | None:
    source, node = test
    match node:
        case tree.Binary(_, "%") if isinstance(test.parent.node, tree.If | tree.BoolOp):
            return Patch("unsafe", "Compare with 0", [Splice(source, node.end, node.end, " == 0")])
        case tree.Compare([left, right], [operator]):
            start = source.document.text.index(operator, left.end, right.start)
            opposite = "!=" if operator == "==" else "=="
            return Patch("unsafe", "Invert the test", [Splice(source, start, start + len(operator), opposite)])
    return None

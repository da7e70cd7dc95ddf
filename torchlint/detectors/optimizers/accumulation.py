"""What is summed over batches: gradients that are never averaged, and losses with their graphs."""

from __future__ import annotations

from collections.abc import Iterator

from torchlint.detectors.optimizers.step_order import Misordered
from torchlint.flow.events import Event, Note
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Detail, Timeline
from torchlint.library.events import review
from torchlint.library.training.optimizers import optimizer_steps
from torchlint.source import tree
from torchlint.source.parsing import Source, per_source
from torchlint.source.uses import operands_of


class AccumulatedUnscaled(Misordered):
    pass


class GraphsPiledUp(Misordered):
    pass


def _accumulated_unscaled(timeline: Timeline) -> Iterator[Event]:
    steps = optimizer_steps(timeline)
    may_divide_gradients = any(each.detail is Detail.ONLY_GRADIENTS for each in timeline.of(Act.UNSEEN))
    for backward in timeline.of(Act.BACKWARD) if not may_divide_gradients else ():
        step = next((each for each in timeline.after(backward, Act.STEP, Act.SCALER_STEP) if each in steps), None)
        is_never_divided = all(each.batch_loss for each in timeline.of(Act.BACKWARD) if each.site == backward.site)
        if step and backward.batch_loss and is_never_divided and _is_rarer(step, backward):
            trace = (
                Note(backward.batch_loss, "this is one batch's loss"),
                step.note("and this steps once for several"),
            )
            yield AccumulatedUnscaled(backward.scene, trace)


def _is_rarer(step: Action, backward: Action) -> bool:
    """The step comes after a counted inner loop, or under a test such as `i % n == 0`."""
    if step.passes and step.passes == backward.passes[:-1]:
        match backward.passes[-1].loop.site.node:
            case tree.For(_, tree.Call(tree.Name("range"), [_])):
                return step.scene.callers == backward.scene.callers
    around = set(backward.site.source.ancestors(backward.site.node))
    tests = [
        each.test
        for each in step.site.source.ancestors(step.site.node)
        if isinstance(each, tree.If) and each not in around
    ]
    divisors = [
        node.right for test in tests for node in test.walk() if isinstance(node, tree.Binary) and node.operator == "%"
    ]
    is_one = any(isinstance(each, tree.Constant) and each.value == 1 for each in divisors)
    if not divisors or is_one or step.passes != backward.passes:
        return False
    source = backward.site.source
    quotients = _quotients(source, source.scope(backward.site.node))
    counts = list(filter(None, map(operands_of, divisors)))
    return not any(count <= operands for operands in quotients for count in counts)  # on some other path


@per_source
def _quotients(source: Source, scope: tree.Node) -> list[set[tuple[object, ...]]]:
    return [operands_of(each) for each in scope.walk() if getattr(each, "operator", None) == "/"]


def _graphs_piled_up(timeline: Timeline) -> Iterator[Event]:
    freed = {graph for each in timeline.of(Act.BACKWARD) for graph in each.graphs}
    for added in timeline.of(Act.ACCUMULATE):
        mode, backward = (
            timeline.previous(added, Act.EVAL, Act.TRAIN),
            timeline.next(added, Act.BACKWARD, Act.TRAIN, Act.UNSEEN),
        )
        if (
            mode
            and mode.act is Act.EVAL
            and added.graphs.isdisjoint(freed)
            and (not backward or backward.act is Act.TRAIN)
        ):
            yield GraphsPiledUp(added.scene, (mode.note("`eval()` leaves autograd on"),))


def register(registry: Registry) -> None:
    review(registry, _accumulated_unscaled, _graphs_piled_up)

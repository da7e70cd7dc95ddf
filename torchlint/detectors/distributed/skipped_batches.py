"""A process that leaves out a backward pass for a reason of its own, while the others wait in theirs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchlint.detectors.conditions import assigned_expression, tests_for
from torchlint.detectors.optimizers.step_order import Misordered
from torchlint.flow.events import Event, Remark, Site
from torchlint.flow.logic import NEVER
from torchlint.flow.machine import Machine
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Timeline
from torchlint.library.distributed.parallel import synchronizes
from torchlint.library.distributed.ranks import is_first_rank, with_several_processes
from torchlint.library.events import Called, review
from torchlint.library.packages.accelerate import Accelerator
from torchlint.source import tree
from torchlint.source.references import dotted_names, visible_bindings

_PLAIN_PACKAGES = ("torch", "math", "numpy", "builtins")


class BatchSkippedAlone(Misordered):
    """The scene is the test, or the `break`."""

    ends_the_loop: bool = False


class _Prepared(Remark):
    pass


def _prepared(m: Machine, event: Called) -> None:
    if isinstance(event.receiver, Accelerator):
        m.emit(_Prepared(m.scene(event.call.site)))


def _skipped(timeline: Timeline) -> Iterator[Event]:
    is_prepared = any(isinstance(each, _Prepared) for each in timeline.events)
    for backward in (each for each in timeline.of(Act.BACKWARD) if each.passes):
        own = [each for each in timeline.before(backward, Act.RUN) if each.passes == backward.passes]
        is_by_accelerate = is_prepared and bool(getattr(backward.site.node, "arguments", ()))
        if not (is_by_accelerate or any(synchronizes(each.subject) for each in own)) or _waits_for_nobody(backward):
            continue
        trace = (backward.note("the other processes wait for it here"),)
        for jump in _breaks_of_the_first_rank(timeline, backward):
            yield BatchSkippedAlone(replace(backward.scene, site=jump), trace, ends_the_loop=True)
        if _may_agree(timeline, backward) or _is_skipped_only_alone(timeline, backward):
            continue
        for test in tests_for(backward):
            if _is_about_the_loss(test.site, backward.site) or _is_about_the_batch(test.site, backward):
                yield BatchSkippedAlone(replace(backward.scene, site=test.site), trace)


def _breaks_of_the_first_rank(timeline: Timeline, backward: Action) -> Iterator[Site]:
    """Those of a loop around the backward pass that no other process leaves early."""
    logic = timeline.logic
    for loop in (each.loop for each in backward.passes if each.loop.broken != NEVER):
        leaves = logic.both(loop.broken, with_several_processes(timeline, loop.broken))
        is_alone = any(
            logic.implies(leaves, first) and logic.overlap(backward.path, -first) for first in is_first_rank(timeline.m)
        )
        if is_alone and logic.overlap(leaves, backward.path):
            yield from _breaks(loop.site)


def _breaks(parent: Site) -> Iterator[Site]:
    for child in parent.node.children():
        if isinstance(child, tree.Jump) and child.keyword == "break":
            yield parent.at(child)
        elif not isinstance(child, tree.For | tree.While | tree.FunctionDef | tree.Expr):
            yield from _breaks(parent.at(child))


def _is_skipped_only_alone(timeline: Timeline, backward: Action) -> bool:
    """Whether a job of several processes makes this backward pass for every batch, or for none."""
    logic = timeline.logic
    job = with_several_processes(timeline, backward.path)
    in_the_loop = logic.both(job, logic.before(backward.path, backward.passes[-1].loop.first_atom))
    return not logic.overlap(job, backward.path) or logic.implies(in_the_loop, backward.path)


def _may_agree(timeline: Timeline, backward: Action) -> bool:
    """The processes talk before the backward pass, or another one takes its place."""
    earlier = (each for each in timeline.before(backward, Act.COLLECTIVE, Act.UNSEEN) if each.passes == backward.passes)
    others = (each for each in timeline.of(Act.BACKWARD) if each.passes == backward.passes)
    has_talked = any(each.act is Act.COLLECTIVE or each.may_do(Act.COLLECTIVE) for each in earlier)
    return has_talked or any(
        each.site != backward.site and not timeline.logic.implies(each.path, backward.path) for each in others
    )


def _waits_for_nobody(backward: Action) -> bool:
    """It only accumulates, or the processes may finish unevenly."""
    blocks = (
        site.at(item).code
        for site in (backward.site, *backward.scene.callers)
        for each in site.source.ancestors(site.node)
        if isinstance(each, tree.With)
        for item in each.items
    )
    return any(each.calls("no_sync", "join", "join_uneven_inputs") or each.refers_to("torch.Join") for each in blocks)


def _is_about_the_loss(test: Site, backward: Site) -> bool:
    """It reads the value that is differentiated, and calls nothing that could ask the other processes."""
    if test.source is not backward.source or test.source.scope(test.node) is not test.source.scope(backward.node):
        return False
    assert isinstance(backward.node, tree.Call)
    callees = {
        getattr(each.func, "value", each.func)
        for each in backward.node.walk()
        if isinstance(each, tree.Call) and each.arguments
    }
    losses = {each.id for each in backward.node.walk() if isinstance(each, tree.Name) and each not in callees}
    divisors = (each.right for each in backward.node.walk() if isinstance(each, tree.Binary) and each.operator == "/")
    losses -= {name for each in divisors for name in backward.at(each).code.variables()}

    def is_a_loss(site: Site) -> bool:
        if isinstance(site.node, tree.Name) and site.node.id in losses:
            return True
        match (site := assigned_expression(site)).node:
            case tree.Call(func, [tree.Argument(given)]) if _is_plain(site.at(func)):
                return is_a_loss(site.at(given))
            case tree.Call(
                tree.Attribute(receiver, "item" | "detach" | "isnan" | "isinf" | "isfinite" | "any" | "all")
            ):
                return is_a_loss(site.at(receiver))
            case tree.Compare(operands, [operator]) if not operator.startswith("is"):
                return any(is_a_loss(site.at(each)) for each in operands)
        return False

    return is_a_loss(test)


def _is_plain(function: Site) -> bool:
    names = dotted_names(*function)
    is_about_types = any(each in ("builtins.hasattr", "builtins.len", "torch.is_tensor") for each in names)
    return bool(names) and not is_about_types and all(each.partition(".")[0] in _PLAIN_PACKAGES for each in names)


def _is_about_the_batch(test: Site, backward: Action) -> bool:
    """`batch is None`, as a `collate_fn` gives for samples that it couldn't read."""
    loop = backward.passes[-1].loop.site.node
    match test.node:
        case tree.Compare([tree.Name() as name, tree.Constant(None)], ["is" | "is not"]):
            return [*visible_bindings(test.source, name)] == [loop]
    return False


def register(registry: Registry) -> None:
    registry.on(Called, _prepared, "prepare")
    review(registry, _skipped)

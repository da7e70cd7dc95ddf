"""A loader that gives every process of a data-parallel job the whole dataset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torchlint.detectors.distributed.rank_uses import computes_with_a_rank
from torchlint.detectors.optimizers.step_order import Misordered
from torchlint.flow.events import Event, Remark, Scene, Site
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import ABSENT, UNKNOWN, Const, Value, options
from torchlint.flow.values.classes import Instance
from torchlint.flow.values.functions import Function
from torchlint.library.core.registry import Registry
from torchlint.library.core.timeline import Act, Action, Timeline
from torchlint.library.core.world import State, world
from torchlint.library.distributed.parallel import synchronizes
from torchlint.library.distributed.ranks import known_ranks
from torchlint.library.events import Called, review
from torchlint.library.training.data_loaders import Loader
from torchlint.library.training.datasets import Dataset
from torchlint.source import tree
from torchlint.source.references import dotted_names, visible_bindings
from torchlint.source.uses import names_in

_SEEDS = ("torch.manual_seed", "torch.random.manual_seed", "numpy.random.seed", "random.seed")
_KNOW_THE_RANK = ("torch.distributed", "os.environ", "os.getenv", "os.getpid", "socket")
_DRAWS = {
    "torch": ("torch.rand", "torch.normal", "torch.bernoulli", "torch.multinomial"),
    "numpy": ("numpy.random.",),
    "random": ("random.",),
}
_MAX_BINDINGS = 12


class DatasetNotSplit(Misordered):
    """The scene is the call of `DataLoader`."""


class _PlainLoaderMade(Remark):
    loader: Loader
    settings: Sequence[Value]  # all that its dataset depends on


class _Seeded(Remark):
    seed: Value
    package: str


class _SplitByItsLoop(Remark):
    """The scene is a loop that may pick this process's share of the batches."""


@dataclass(slots=True, eq=False)
class _Generator(Value):
    """A package's global one. It differs between the processes until it is seeded."""

    package: str


def _loader_made(m: Machine, event: Called) -> None:
    loader, call = event.receiver, event.call
    if not isinstance(loader, Loader) or State.BACKEND not in world(m).cells:
        return
    has_none = all(call.named(each) is ABSENT for each in ("sampler", "batch_sampler", "generator"))
    written = call.site_named("dataset")
    if has_none and written and _has_samples_by_index(m, m.narrow(call.named("dataset"))):
        settings = list(_settings(m, written, set()))
        m.emit(_PlainLoaderMade(m.scene(call.site), loader, settings))


def _has_samples_by_index(m: Machine, dataset: Value) -> bool:
    """And picks them without regard to the process."""
    if not isinstance(dataset, Instance):
        return isinstance(dataset, Dataset)
    cls = dataset.cls
    if cls is None or cls.has_unknown_base or not cls.find(m, "__getitem__") or cls.find(m, "__iter__"):
        return False
    reached = [each for code in cls.code(m) for each in code.with_its_callees()]
    method = cls.find(m, "__getitem__")
    uses_its_index = isinstance(method, Function) and any(
        names_in(method.scope.source, method.syntax, each.name) for each in method.syntax.parameters[1:2]
    )
    return uses_its_index and not any(each.refers_to(*_KNOW_THE_RANK) for each in reached)


def _settings(m: Machine, expression: Site, seen: set[tree.Node]) -> Iterator[Value]:
    """The values from outside the source that an expression is made of. UNKNOWN stands for what can't be told."""
    source, node = expression
    if isinstance(node, tree.Name | tree.Attribute) and dotted_names(source, node):
        yield from [UNKNOWN] if expression.code.refers_to(*_KNOW_THE_RANK) or _is_imported_function(m, node) else []
        yield from _generators(expression)
    elif isinstance(node, tree.Attribute) and isinstance(node.value, tree.Name) and expression.parent.method is None:
        yield m.evaluate(node)
    elif not isinstance(node, tree.Name):
        for child in node.children():
            yield from _settings(m, expression.at(child), seen)
    else:
        for binding in [*visible_bindings(source, node)] or [node]:
            if binding not in seen:
                seen.add(binding)
                yield from _bound_settings(m, expression, binding, seen)


def _bound_settings(m: Machine, variable: Site, binding: tree.Node, seen: set[tree.Node]) -> Iterator[Value]:
    match binding, variable.node:
        case tree.Assign(_, _, tree.Expr() as value), _ if len(seen) <= _MAX_BINDINGS and not _is_changed(variable):
            yield from _settings(m, variable.at(value), seen)
        case tree.ClassDef(), _:
            made = (each for each in binding.children() if getattr(each, "name", None) == "__init__")
            yield from (found for each in made for node in each.walk() for found in _generators(variable.at(node)))
        case tree.Parameter(), tree.Name() as name:
            yield m.evaluate(name)
        case _:
            yield UNKNOWN


def _generators(function: Site) -> list[_Generator]:
    names = dotted_names(*function)
    return [_Generator(package) for package, draws in _DRAWS.items() if any(each.startswith(draws) for each in names)]


def _is_imported_function(m: Machine, node: tree.Expr) -> bool:
    return isinstance(m.evaluate(node), Function)


def _is_changed(variable: Site) -> bool:
    """Whether the code reaches into it, as to keep one process's share of the samples."""
    source, node = variable
    assert isinstance(node, tree.Name)
    uses = (each for each in names_in(source, source.scope(node), node.id) if each is not node)
    return any(isinstance(source.parents[each], tree.Attribute | tree.Subscript) for each in uses)


def _seeded(m: Machine, event: Called) -> None:
    m.emit(_Seeded(m.scene(event.call.site), event.call.argument(0, "seed"), event.name.partition(".")[0]))


def _iterated(m: Machine, event: Called) -> None:
    loop = m.statement
    if isinstance(event.receiver, Loader) and State.BACKEND in world(m).cells and computes_with_a_rank(m, loop):
        m.emit(_SplitByItsLoop(m.scene(loop)))


def _is_shared(m: Machine, setting: Value) -> bool:
    """A constant, or an option with a default that isn't a rank."""
    return any(isinstance(each, Const) for each in options(setting)) and not any(
        each in known_ranks(m) for each in options(setting)
    )


def _not_split(timeline: Timeline) -> Iterator[Event]:
    m = timeline.m
    made = [each for each in timeline.events if isinstance(each, _PlainLoaderMade)]
    seeds = [each for each in timeline.events if isinstance(each, _Seeded)]
    if not made or not all(_is_shared(m, each.seed) for each in seeds):
        return
    seeded = {each.package for each in seeds}
    split = {each.scene.site for each in timeline.events if isinstance(each, _SplitByItsLoop)}
    for loader in made:
        if not all(
            each.package in seeded if isinstance(each, _Generator) else _is_shared(m, each) for each in loader.settings
        ):
            continue
        for epoch in (each for each in timeline.of(Act.ITERATE) if each.target is loader.loader):
            run = next((each for each in timeline.after(epoch, Act.RUN) if synchronizes(each.subject)), None)
            backward = timeline.next(run, Act.BACKWARD) if run else None
            loops = [each.loop.site for each in backward.passes] if backward else []
            if (
                run
                and epoch.site in loops
                and epoch.site not in split
                and _trains_on(timeline, loader.scene, epoch, run)
            ):
                yield DatasetNotSplit(loader.scene, (run.note("every process trains on all of it"),))
                break


def _trains_on(timeline: Timeline, loader: Scene, epoch: Action, run: Action) -> bool:
    """Another branch may make a loader with a sampler, under a test that only seems independent of the wrapper's.

    With autograd off, the loop is an evaluation.
    """
    logic = timeline.logic
    is_the_only_one = logic.implies(run.scene.conditions[0], loader.path) and logic.implies(run.path, epoch.path)
    return is_the_only_one and logic.overlap(run.path, -run.guard)


def register(registry: Registry) -> None:
    registry.on(Called, _loader_made, "__init__")
    registry.on(Called, _iterated, "__iter__")
    registry.on(Called, _seeded, *_SEEDS)
    review(registry, _not_split)

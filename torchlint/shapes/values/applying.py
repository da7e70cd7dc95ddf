"""Runs a shape rule on values: for each shape that they may have, and for each rank where that matters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from typing import Any, NamedTuple

from torchlint.flow.arguments import Call
from torchlint.flow.events import Note
from torchlint.flow.machine import Machine
from torchlint.flow.values.base import UNKNOWN, Const, Value
from torchlint.flow.values.containers import Seq
from torchlint.library.core.schema import Spec
from torchlint.shapes.faults import ShapeFault
from torchlint.shapes.fitting import Fit, Learnt, Misfit, NeedsRank, Ranks, Undecided
from torchlint.shapes.knowledge import knowledge, new_fit
from torchlint.shapes.operations import (
    arithmetic,
    attention,
    factories,
    images,
    indexing,
    layers,
    losses,
    patterns,
    reshaping,
    spatial,
)
from torchlint.shapes.operations.reading import Some
from torchlint.shapes.shape import Axes, Opaque, Shape, joined
from torchlint.shapes.sizes import Polynomial, is_settled
from torchlint.shapes.values.arguments import Reader, Split, Unsure, signature_of
from torchlint.shapes.values.tensors import Case, Shaped, Step

_MODULES = (arithmetic, attention, factories, images, indexing, layers, losses, patterns, reshaping, spatial)
_MAX_RANK = 5  # of those that are tried
_MAX_ATTEMPTS = 24
_MAX_CASES = 5
_MAX_SPLITS = 3
_STEPS_FOR_AN_ATTEMPT = 15

_forwards: dict[object, Callable[..., Any]] = {}  # one of each layer's, for its signature


class Rule(NamedTuple):
    function: Callable[..., Any]
    leading: tuple[int, ...] = ()

    @property
    def builds_a_layer(self) -> bool:
        return bool(self.function.__annotations__["return"] == "Forward")

    def position_of(self, parameter: str) -> int | None:
        names = signature_of(self.function, len(self.leading) + 1).positional
        return names.index(parameter) if parameter in names else None


@cache
def rule_of(spec: Spec) -> Rule | None:
    """None also where the spec names a model of `running/calls.py`."""
    found = (vars(each).get(spec.sizes[0]) for each in _MODULES if spec.sizes)
    function = next(filter(None, found), None)
    return Rule(function, tuple(map(int, spec.sizes[1:]))) if function else None


@dataclass
class Operation:
    rule: Rule
    name: str
    call: Call
    make: Callable[..., Shaped]  # the class of its results
    built_by: Call | None = None  # a layer's constructor
    gives_arrays: bool = False

    def prepare(self, reader: Reader) -> Callable[[Fit, Callable[[Any], Any]], Any]:
        """Reads the arguments. The result runs the rule, given what fills in their shapes."""
        function, leading = self.rule
        skipped, call, built_by = len(leading) + 1, self.call, self.built_by
        if built_by and not self.rule.builds_a_layer:
            keywords, unseen = {**built_by.keywords, **call.keywords}, built_by.unseen_keywords + call.unseen_keywords
            call = Call(call.site, call.positional + built_by.positional, keywords, built_by.unseen_positional, unseen)
            call.is_written, built_by = False, None
        given, named = reader.arguments(function, skipped, built_by or call)

        def first(fit: Fit, fill: Callable[[Any], Any]) -> Any:
            return function(*leading, fit, *map(fill, given), **{key: fill(each) for key, each in named.items()})

        if not built_by:
            return first
        if function not in _forwards:
            fit = Fit(lambda _: None, (), None)  # it is kept for good, so it mustn't hold this analysis
            try:
                _forwards[function] = first(fit, partial(_filled, fit, {}))
            except Misfit:
                raise Undecided from None
        inputs, keyed = reader.arguments(_forwards[function], 0, call)
        return lambda fit, fill: first(fit, fill)(
            *map(fill, inputs), **{key: fill(each) for key, each in keyed.items()}
        )


class _Outcome(NamedTuple):
    fit: Fit
    result: Any
    misfit: Misfit | None
    assumed: Learnt


def _filled(fit: Fit, chosen: dict[Shaped, Shape], value: Any) -> Any:
    kind = type(value)
    if kind is int or kind is bool:
        return value
    if kind is Polynomial:
        return fit.size(value)
    if isinstance(value, Shaped):
        return fit.shape(chosen[value] if value in chosen else reduce(joined, (each.shape for each in value.cases)))
    if kind is Unsure:
        return Opaque(fit.size(value.size), _filled(fit, chosen, value.tensor))
    if kind is slice:
        return slice(*[_filled(fit, chosen, each) for each in (value.start, value.stop, value.step)])
    return kind([_filled(fit, chosen, each) for each in value]) if kind in (tuple, Some) else value


def apply(m: Machine, operation: Operation, splits: int = 0) -> Value:
    reader = Reader(m, may_split=splits < _MAX_SPLITS)
    try:
        run = operation.prepare(reader)
        tensors = list(dict.fromkeys(reader.tensors))
        outcomes = list(itertools.islice(_attempts(m, run, tensors), _MAX_ATTEMPTS + 1))
    except Split as split:
        return m.each(split.choice, lambda _: apply(m, operation, splits + 1))
    except (Undecided, NeedsRank, OverflowError):
        return UNKNOWN
    m.steps += _STEPS_FOR_AN_ATTEMPT * len(outcomes)
    if not outcomes or len(outcomes) > _MAX_ATTEMPTS:
        return UNKNOWN
    passed = [each for each in outcomes if each.misfit is None]
    if all(each.misfit or each.fit.warning for each in outcomes):
        _report(m, operation, passed or outcomes, tensors)
    if not passed:
        return UNKNOWN
    if operation.built_by and len(passed) == len(outcomes) and not any(each.fit.learnt for each in passed):
        knowledge(m).fitting_layers.add(operation.built_by.site)
    _learn(m, passed)
    earlier = next((each.history for each in tensors if each.history), None)
    return _Results(m, operation, passed, tensors[0] if tensors else None, earlier).value([e.result for e in passed])


def _attempts(m: Machine, run: Callable[..., Any], tensors: Sequence[Shaped]) -> Iterator[_Outcome]:
    """For each combination of their cases that assumes the same ranks."""
    combinations: list[tuple[dict[Shaped, Shape], Learnt]] = [({}, {})]
    for tensor in tensors:
        combinations = [
            ({**chosen, tensor: case.shape}, ranks)
            for chosen, assumed in combinations
            for case in tensor.cases
            if (ranks := _with_ranks(m, assumed, case)) is not None
        ]
        if len(combinations) > _MAX_ATTEMPTS:
            raise Undecided
    for chosen, assumed in combinations:
        yield from _for_each_rank(m, run, chosen, assumed)


def _with_ranks(m: Machine, assumed: Learnt, case: Case) -> Learnt | None:
    if not case.ranks:
        return assumed
    fit = new_fit(m, assumed)
    if not case.is_possible(fit):
        return None
    for axes, (low, high) in case.ranks:
        fit.learnt[axes] = max(low, fit.ranks(axes)[0]), min(high, fit.ranks(axes)[1])
    return fit.learnt


def _for_each_rank(
    m: Machine, run: Callable[..., Any], chosen: dict[Shaped, Shape], assumed: Learnt
) -> Iterator[_Outcome]:
    fit = new_fit(m, assumed)
    try:
        yield _Outcome(fit, run(fit, partial(_filled, fit, chosen)), None, assumed)
    except Misfit as misfit:
        yield _Outcome(fit, None, misfit.with_traceback(None), assumed)
    except NeedsRank as need:
        assert need.shape.lead is not None
        axes, depth = need.shape.lead
        if not any(each.lead and each.lead[0] is axes for each in map(new_fit(m, assumed).shape, chosen.values())):
            raise Undecided from None  # the rule made these axes up, and would do so again in each attempt
        highest = min(fit.ranks(axes)[1], depth + max(_MAX_RANK - len(need.shape.sizes), 1))
        for rank in range(depth, int(highest) + 1):
            yield from _for_each_rank(m, run, chosen, {**assumed, axes: (rank, rank)})


def _learn(m: Machine, passed: Sequence[_Outcome]) -> None:
    """What all the attempts that went through needed."""
    first, *others = (each.fit.learnt for each in passed)
    if first and not m.handlers:
        common = {key: fact for key, fact in first.items() if all(each.get(key) == fact for each in others)}
        knowledge(m).learn(common, m.path)


def _report(m: Machine, operation: Operation, outcomes: Sequence[_Outcome], tensors: Sequence[Shaped]) -> None:
    state = knowledge(m)
    misfits = [found for each in outcomes if (found := each.misfit or each.fit.warning)]
    misfit = min(reversed(misfits), key=_implausibility)
    if misfit.kind == "divisor" and operation.built_by and operation.rule.builds_a_layer:
        return  # it was reported where the layer is made
    if state.quiet or operation.gives_arrays or (misfit.is_about_rank and any(each.assumed for each in outcomes)):
        return
    if any(0 in case.shape.sizes for each in tensors for case in each.cases):
        return  # a placeholder, for code that isn't seen to replace
    built_by, call = operation.built_by, operation.call
    trace = [note for each in tensors[:2] if each.history for note in each.history.trace]
    argument = None
    if built_by and misfit.parameter and _is_refused_with(m, operation.rule, built_by, misfit):
        misfit = replace(misfit, parameter=None, help="make the two sizes agree")
    if built_by and built_by.site != call.site:
        if misfit.parameter:
            argument = built_by.site_of(operation.rule.position_of(misfit.parameter), misfit.parameter)
        expects = f"this layer expects {misfit.expected}" if misfit.parameter else "the layer is made here"
        trace.append(Note(argument or built_by.site, expects))
    operands = (call.site_of(0), call.site_of(1))
    fault = ShapeFault(
        m.scene(call.site),
        misfit,
        operation.name,
        tuple(dict.fromkeys(trace)),
        built_by.site if built_by else None,
        argument,
        operands,
    )
    record(m, fault)


def _is_refused_with(m: Machine, rule: Rule, built_by: Call, misfit: Misfit) -> bool:
    """Whether the layer can't be made for the size that it got, as when its heads wouldn't divide that."""
    position, size = rule.position_of(str(misfit.parameter)), misfit.actual
    if position is None or not isinstance(size, int):
        return False
    positional = [Const(size) if i == position else each for i, each in enumerate(built_by.positional)]
    keywords = {key: Const(size) if key == misfit.parameter else each for key, each in built_by.keywords.items()}
    try:
        _built(m, rule, replace(built_by, positional=positional, keywords=keywords))
    except (Misfit, Undecided) as refusal:
        return isinstance(refusal, Misfit)
    return False


def _built(m: Machine, rule: Rule, call: Call) -> Callable[..., Any]:
    fit = new_fit(m)
    given, named = Reader(m, may_split=False).arguments(rule.function, len(rule.leading) + 1, call)
    fill = partial(_filled, fit, {})
    forward: Callable[..., Any] = rule.function(
        *rule.leading, fit, *map(fill, given), **{key: fill(each) for key, each in named.items()}
    )
    return forward


def record(m: Machine, fault: ShapeFault) -> None:
    """A branch of a callee that isn't understood is most likely for other callers, so it is no place for a fault."""
    state = knowledge(m)
    base = state.module_calls[0] if state.module_calls else m.frame.path if m.frame.caller else m.conditions[0]
    if state.last_batch:  # a condition in the loop may well be there to tell the batches apart
        advice = "this is the last batch, which is smaller: take the size from the tensor, or pass `drop_last=True`"
        base, fault = state.last_batch, replace(fault, misfit=replace(fault.misfit, help=advice), argument=None)
    state.failures.append((base, fault))


def _implausibility(misfit: Misfit) -> tuple[bool, bool]:
    """Of the ranks that were tried, the one that comes nearest to fitting is the one that was meant."""
    if misfit.actual is None or misfit.expected is None:
        return misfit.is_about_rank, True
    return misfit.is_about_rank, misfit.actual == 1 or not isinstance(misfit.actual - misfit.expected, int)


@dataclass
class _Results:
    m: Machine
    operation: Operation
    passed: Sequence[_Outcome]
    source: Shaped | None
    earlier: Step | None

    def value(self, results: Sequence[Any]) -> Value:
        """One value for the result of each attempt."""
        if all(isinstance(each, (Shape, list)) for each in results):
            return self._tensor(results)
        kinds = {(type(each), len(each)) if type(each) in (tuple, Some) else None for each in results}
        if len(kinds) > 1 or None in kinds:
            return UNKNOWN
        parts = [self.value(each) for each in zip(*results, strict=True)]
        return (_Ranked if len(parts) == 2 else Seq)(self.m, "tuple", parts, exact=type(results[0]) is tuple)

    def _tensor(self, results: Sequence[Shape | list[Shape]]) -> Value:
        is_alone = len(self.passed) == 1
        cases = [
            Case(shape, () if is_alone else _ranks_in(outcome.fit.learnt))
            for outcome, result in zip(self.passed, results, strict=True)
            for each in (result if isinstance(result, list) else [result])
            for shape in [outcome.fit.shape(each) if outcome.fit.learnt else each]
        ]
        shapes = list(dict.fromkeys(each.shape for each in cases))
        if len(cases) > _MAX_CASES or (len(cases) > 1 and _lose_nothing_when_joined(shapes)):
            cases = [Case(reduce(joined, shapes))]
        source, step = self.source, self.earlier
        if source is None or step is None or [each.shape[:2] for each in source.cases] != [each[:2] for each in shapes]:
            made = self.operation.built_by or self.operation.call
            step = Step(made.site, self.operation.name, shapes, self.earlier)
        return self.operation.make(cases, step, self.operation.gives_arrays)


def _ranks_in(learnt: Learnt) -> tuple[tuple[Axes, Ranks], ...]:
    return tuple((key, ranks) for key, ranks in learnt.items() if isinstance(key, Axes))


class _Ranked(Seq):
    """What `max`, `sort` and `topk` give."""

    __slots__ = ()

    def attribute(self, m: Machine, name: str) -> Value:
        return self.elements(m).items[name == "indices"] if name in ("values", "indices") else UNKNOWN


def _lose_nothing_when_joined(shapes: Sequence[Shape]) -> bool:
    if len({(each.rank, len(each.sizes)) for each in shapes}) > 1:
        return False
    columns = map(set, zip(*(each.sizes for each in shapes), strict=True))
    return all(len(sizes) == 1 or not any(map(is_settled, sizes)) for sizes in columns)


def check_constructor(m: Machine, rule: Rule, name: str, call: Call) -> Shape | None:
    """Reports arguments that a layer refuses, and gives the shape of its weight."""
    try:
        forward = _built(m, rule, call)
    except Misfit as misfit:
        if not knowledge(m).quiet:
            record(m, ShapeFault(m.scene(call.site), misfit.with_traceback(None), name, (), None, None, ()))
    except Undecided:
        pass
    else:
        weight: Shape | None = vars(forward).get("weight")
        return weight
    return None

"""What would make a program fit. Each answer is that of a run with the change made."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from torchlint.runtime.guest.cards import CARDS, Card
from torchlint.runtime.guest.footprint import (
    ACTIVATIONS,
    AUTOCAST,
    CHECKPOINTING,
    DEVICE_MAP,
    GRADIENTS,
    HALF_WEIGHTS,
    INFERENCE,
    MOSTLY_FROZEN,
    OPTIMIZER_STATE,
    QUANTIZABLE,
    QUANTIZATION,
    RUNNING_OUT,
    SHARDING,
    WEIGHTS,
)
from torchlint.runtime.guest.protocol import ALONE
from torchlint.runtime.sizing.estimates import ERROR, Estimate
from torchlint.runtime.sizing.knobs import Knob, batch_knobs
from torchlint.runtime.sizing.searching import search
from torchlint.runtime.sizing.variants import Runner, Variant

BATCH, CARD, EXPANDABLE_SEGMENTS = "batch", "card", "expandable_segments"

Changes = dict[str, int | str | bool]

_MOST_KNOBS = 3
_MOST_CARDS_TRIED = 4
_MOST_SHARDS = 1024
_MOST_RUNS_AT_ONCE = 4


@dataclass(frozen=True)
class Remedy:
    changes: Changes  # by the names above, and those of the techniques
    fits: bool | None  # None if the program didn't run that way
    needed: int | None
    where: str = ""  # the batch is set
    error: str = ""
    within_error: bool = False


def _remedy(changes: Changes, estimate: Estimate, where: str = "") -> Remedy:
    has_failed = not estimate.has_run_through
    fits, needed = (None, None) if has_failed else (estimate.fits, estimate.needed)
    error = estimate.report.error.removeprefix("CannotSimulate: ") * has_failed
    return Remedy(changes, fits, needed, where, error, estimate.is_within_the_error)


class Remedies:
    def __init__(self, variant: Variant, estimate: Estimate, card: Card) -> None:
        self._is_training = estimate.is_training
        is_first_the_fullest = estimate.gpus[0].needed >= estimate.needed
        traits = {INFERENCE: not self._is_training, ALONE: is_first_the_fullest}
        self._variant = variant.changed({name: True for name, holds in traits.items() if holds})
        self._estimate, self._card, self._run = estimate, card, Runner()
        self._knob: Knob | None = None

    @property
    def is_full_without_activations(self) -> bool:
        """Then nothing that saves only those is worth a run of its own."""
        return self._estimate.needed - self._estimate.fullest.breakdown[ACTIVATIONS] > self._card.memory

    def __iter__(self) -> Iterator[Remedy]:
        found = list(self._expandable_segments())
        yield from found
        is_distributed = any(each.rank is not None or each.stands_for > 1 for each in self._estimate.footprints)
        has_ports = is_distributed and not self._variant.job.ranks  # its own, so two runs at once would collide
        pool = ThreadPoolExecutor(1 if has_ports else min(os.cpu_count() or 1, _MOST_RUNS_AT_ONCE))
        try:
            alone = [pool.submit(each) for each in self._single_changes()]
            hardware = [pool.submit(each) for each in (self._more_cards, self._smallest_card)]
            for remedy in filter(None, (each.result() for each in alone)):
                found.append(remedy)
                yield remedy
            together = None if any(each.fits for each in found) else self._all_together()
            if together:
                yield together
            sharded = hardware[0].result()
            yield from filter(None, [sharded])
            if sharded and not any(each.fits for each in found) and (lean := self._savings(together)):
                yield from filter(None, [self._more_cards(lean)])
            yield from filter(None, [hardware[1].result()])
        finally:
            self._run.cancelled.set()
            pool.shutdown(cancel_futures=True)

    def _expandable_segments(self) -> Iterator[Remedy]:
        needed = max(gpu.needed - gpu.usage.least_reserved + gpu.usage.least_expandable for gpu in self._estimate.gpus)
        if needed <= self._card.memory:
            yield Remedy(
                {EXPANDABLE_SEGMENTS: True}, True, needed, within_error=self._card.memory - needed <= ERROR * needed
            )

    def _unused_techniques(self) -> list[str]:
        used = self._estimate.techniques
        is_narrow = bool(used & {HALF_WEIGHTS, QUANTIZATION})
        applies = {
            CHECKPOINTING: self._is_training,
            AUTOCAST: self._is_training and not is_narrow,
            HALF_WEIGHTS: not (is_narrow or SHARDING in used),
            QUANTIZATION: QUANTIZABLE in used
            and SHARDING not in used
            and (MOSTLY_FROZEN in used or not self._is_training),
        }
        return [name for name, is_possible in applies.items() if is_possible and name not in used]

    def _single_changes(self) -> list[Callable[[], Remedy | None]]:
        names = [
            each
            for each in self._unused_techniques()
            if each in (HALF_WEIGHTS, QUANTIZATION) or not self.is_full_without_activations
        ]
        batch = [] if self.is_full_without_activations else [partial(self._largest_batch, {}, self._estimate)]
        return [self._as_it_is, *batch, *(partial(self._with, name) for name in names)]

    def _as_it_is(self) -> Remedy | None:
        """It may catch the error of a full card, and make do with less."""
        remedy = self._with(RUNNING_OUT)
        return remedy if remedy.fits else None

    def _savings(self, together: Remedy | None) -> Changes:
        """Those that go with sharding. FSDP takes no 4-bit weights as they are."""
        changes = together.changes if together and together.fits is not None else {}
        return {name: value for name, value in changes.items() if name != QUANTIZATION}

    def _with(self, name: str) -> Remedy:
        return _remedy({name: True}, self._run(self._variant.changed({name: True})))

    def _all_together(self) -> Remedy | None:
        names = self._unused_techniques()
        changes: Changes = {each: True for each in names if each != AUTOCAST or HALF_WEIGHTS not in names}
        if not changes:
            return None
        estimate = self._run(self._variant.changed(changes))
        alone = _remedy(changes, estimate)
        if alone.fits is not False:
            return alone if len(changes) > 1 or alone.fits else None
        return self._largest_batch(changes, estimate) or alone

    def _largest_batch(self, changes: Changes, estimate: Estimate) -> Remedy | None:
        variant = self._variant.changed(changes)
        for knob in [self._knob] if self._knob else islice(batch_knobs(variant, estimate.batches), _MOST_KNOBS):
            estimate_for = partial(self._turned, variant, knob)
            size, smallest = 1, estimate_for(1)
            if not smallest.has_run_through:  # batch normalization needs two
                size, smallest = 2, estimate_for(2)
            if smallest.has_run_through and _has_smaller_batches(smallest, estimate):
                self._knob = knob
                if not smallest.fits:
                    return _remedy(changes | {BATCH: size}, smallest, knob.name)
                found = search(estimate_for, {size: smallest, knob.value: estimate})
                size = found.largest or size
                return _remedy(changes | {BATCH: size}, found.tried[size], knob.name)
        return None

    def _turned(self, variant: Variant, knob: Knob, value: int) -> Estimate:
        return self._run(knob.turn(variant, value))

    def _more_cards(self, changes: Changes | None = None) -> Remedy | None:
        """The fewest, among the doublings of what it has. Sharding divides all but the activations."""
        changes, estimate = changes or {}, self._estimate
        has = max(len(estimate.gpus), estimate.fullest.stands_for)
        is_sharded = bool(estimate.techniques & {SHARDING, DEVICE_MAP})
        count, remedy = has if is_sharded or has == 1 else has // 2, None
        if not is_sharded and (not self._is_training or QUANTIZATION in estimate.techniques):
            return None
        while count < _MOST_SHARDS:
            count *= 2
            if not changes and count < _fewest_shards(estimate, has if is_sharded else 1, self._card):
                continue
            variant = self._spread_over(count, changes)
            if variant is None:
                return None
            previous, latest = remedy, self._run(variant)
            remedy = _remedy(changes | {DEVICE_MAP if DEVICE_MAP in estimate.techniques else SHARDING: count}, latest)
            if remedy.fits is not False or (previous and previous.needed and latest.needed > 0.95 * previous.needed):
                break
            if latest.needed - _shardable(latest) > self._card.memory:
                break
        return remedy and replace(remedy, where=self._knob.name if self._knob and BATCH in changes else "")

    def _spread_over(self, count: int, changes: Changes) -> Variant | None:
        variant = self._variant.changed({name: value for name, value in changes.items() if name != BATCH})
        if self._knob and BATCH in changes:
            variant = self._knob.turn(variant, int(changes[BATCH]))
        if DEVICE_MAP in self._estimate.techniques and len(self._estimate.gpus) > 1:
            return variant.with_job(gpus=count)
        if SHARDING not in self._estimate.techniques:
            return variant.changed({SHARDING: count, ALONE: True})
        job = variant.job  # the number of ranks of a job that starts its own can't be set from outside
        return variant.with_job(ranks=count, nodes=count * job.nodes // job.ranks) if job.ranks else None

    def _smallest_card(self) -> Remedy | None:
        """Cards with and without bfloat16 pick other kernels, so each kind goes by its own latest run."""
        latest, results = {self._card.has_bfloat16: self._estimate}, {self._card.name: self._estimate}
        for _ in range(_MOST_CARDS_TRIED + 1):
            card = next(
                (
                    each
                    for each in CARDS.values()
                    if (results[each.name].fits if each.name in results else _may_hold(each, latest))
                ),
                None,
            )
            if card is None or card.name in results:
                break
            results[card.name] = self._run(self._variant.with_job(gpu=card.name, gpu_memory=None))
            if results[card.name].has_run_through:
                latest[card.has_bfloat16] = results[card.name]
        name = next((each for each in CARDS if each in results and results[each].fits), None)
        return _remedy({CARD: name}, results[name]) if name else None


def _may_hold(card: Card, latest: dict[bool, Estimate]) -> bool:
    return latest.get(card.has_bfloat16, next(iter(latest.values()))).needed_on(card) <= card.memory


def _has_smaller_batches(estimate: Estimate, other: Estimate) -> bool:
    return any(
        own.largest[:2] < theirs.largest[:2] for own, theirs in zip(estimate.batches, other.batches, strict=False)
    )


def _shardable(estimate: Estimate) -> int:
    return sum(estimate.fullest.breakdown[kind] for kind in (WEIGHTS, GRADIENTS, OPTIMIZER_STATE))


def _fewest_shards(estimate: Estimate, shards: int, card: Card) -> float:
    """A bound that spares runs: with fewer, the weights alone would fill each card."""
    return estimate.fullest.breakdown[WEIGHTS] * shards / card.memory

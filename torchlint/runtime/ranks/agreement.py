"""Data-parallel ranks must have the same weights, and different data."""

from __future__ import annotations

import math
from collections.abc import Iterator

from torchlint.runtime.guest.protocol import Sighting
from torchlint.runtime.ranks.jobs import DistributedJob

_ROUNDING = 1e-9


def faults_between_ranks(job: DistributedJob) -> Iterator[Sighting]:
    if len(job.ranks) == job.size:
        yield from _same_data(job)
        yield from _drift(job)


def _same_data(job: DistributedJob) -> Iterator[Sighting]:
    batches = list(zip(*(rank.batches for rank in job.ranks.values()), strict=False))
    fingerprints = [{each["fingerprint"] for each in alongside} for alongside in batches]
    # One batch that never changes is a stand-in for data.
    if all(len(each) == 1 for each in fingerprints) and len(set().union(*fingerprints)) > 1 and batches[0][0]["line"]:
        yield Sighting(
            "ddp-without-sampler",
            batches[0][0]["line"],
            f"the {job.size} ranks train on the same data: their first {len(batches)} batches are equal",
            "every rank gives the model the same batch here",
            "give the loader a `DistributedSampler`, or add the rank to the seed that draws the data",
        )


def _drift(job: DistributedJob) -> Iterator[Sighting]:
    first, *others = (rank for _, rank in sorted(job.ranks.items()))
    for model, own in first.weights.items():
        for other in (each for each in others if model in each.weights and own["line"]):
            theirs = other.weights[model]["sums"]
            apart = [name for name, value in own["sums"].items() if _differ(value, theirs.get(name, value))]
            if apart:
                more = f" and {len(apart) - 1} more" * (len(apart) > 1)
                yield Sighting(
                    "ddp-not-synchronized",
                    own["line"],
                    f"the weights of ranks {first.number} and {other.number} have drifted apart: `{apart[0]}`{more}",
                    "each rank steps its own copy here",
                    "call the DDP wrapper and not its `module`, change no parameter after wrapping, "
                    "and give every rank the same learning rate",
                    [
                        (file, row, "DDP makes the weights equal here")
                        for file, row in filter(None, [own["wrapped_at"]])
                    ],
                    "error",
                )
                return


def _differ(one: float, other: float) -> bool:
    return math.isfinite(one + other) and not math.isclose(one, other, rel_tol=_ROUNDING)

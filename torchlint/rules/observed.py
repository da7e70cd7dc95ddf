"""Faults that only a run can show. `torchlint run` finds these, and `check` never does."""

from functools import partial

from torchlint.rules.rule import Rule

_observed = partial(Rule, needs_a_run=True)

COLLECTIVES_DISAGREE = _observed(
    "TL718", "collectives-disagree", "The ranks give a collective different shapes, or orders"
)

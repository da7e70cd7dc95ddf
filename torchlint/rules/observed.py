"""Faults that only a run can show. `torchlint run` finds these, and `check` never does."""

from torchlint.rules.rule import Rule

COLLECTIVES_DISAGREE = Rule("TL718", "collectives-disagree", "The ranks give a collective different shapes, or orders")

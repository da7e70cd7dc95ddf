"""Faults that only a run can show. `torchlint run` finds these, and `check` never does."""

from functools import partial

from torchlint.rules.rule import Rule

_observed = partial(Rule, needs_a_run=True)

NOTHING_LOADED = _observed("TL309", "nothing-loaded", "`load_state_dict(strict=False)` finds none of the model's keys")
PARAMETER_NOT_OPTIMIZED = _observed(
    "TL420", "parameter-not-optimized", "Parameters get gradients, and are in no optimizer"
)
STEP_WITHOUT_EFFECT = _observed("TL421", "step-without-effect", "None of an optimizer's parameters ever has a gradient")
LEARNING_RATE_SPENT = _observed("TL422", "learning-rate-spent", "The learning rate is used up early, or stays zero")
PARAMETER_WITHOUT_GRADIENT = _observed(
    "TL522", "parameter-without-gradient", "A layer that is to be trained never gets a gradient"
)
NON_FINITE_VALUE = _observed("TL523", "non-finite-value", "A NaN or an infinity reaches the loss or the weights")
MEMORY_GROWS = _observed("TL524", "memory-grows", "GPU memory grows with every step")
COLLECTIVES_DISAGREE = _observed(
    "TL718", "collectives-disagree", "The ranks give a collective different shapes, or orders"
)

"""Keeps the answers about one symbol consistent: `n > 1` rules out `n == 1`, and `x is None` rules out `if x`."""

from __future__ import annotations

from torchlint.flow.logic import ALWAYS, NEVER, Guard, Logic
from torchlint.flow.values import Symbol, holds

_ABOUT_THE_VALUE = ("truth", "==", "<", ">")
_MAX_RELATED = 12
_OTHER = object()


def answer(logic: Logic, symbol: Symbol, question: str, subject: object) -> Guard:
    guard = _relate(logic, symbol, question, subject) if question in _ABOUT_THE_VALUE else logic.atom()
    symbol.answers[question, subject] = guard
    return guard


def _relate(logic: Logic, symbol: Symbol, question: str, subject: object) -> Guard:
    """Tries sample values to see which earlier answers settle the new one, and adds an atom for the rest."""
    earlier = [(key, guard) for key, guard in symbol.answers.items() if key[0] in _ABOUT_THE_VALUE][-_MAX_RELATED:]
    if not earlier and not symbol.excluded:
        return logic.atom()
    samples = _samples(symbol, [subject, *(key[1] for key, _ in earlier)])
    new = [_test(sample, question, subject) for sample in samples]
    if all(new) or not any(new):
        return ALWAYS if new[0] else NEVER
    settled = {True: NEVER, False: NEVER}
    for key, guard in earlier:
        old = [_test(sample, *key) for sample in samples]
        for outcome, when in ((True, guard), (False, -guard)):
            implied = {now for before, now in zip(old, new, strict=True) if before == outcome}
            if len(implied) == 1:
                result = implied.pop()
                settled[result] = logic.either(settled[result], when)
    return logic.either(settled[True], logic.both(-settled[False], logic.atom()))


def _samples(symbol: Symbol, subjects: list[object]) -> list[object]:
    numbers = [subject for subject in (*subjects, 0, 1) if isinstance(subject, int | float)]
    samples = [*subjects, *(number + step for number in numbers for step in (-2, -1, 0, 1, 2)), None, "", _OTHER]
    least = symbol.hints.get("at least")
    if isinstance(least, int):
        return [sample for sample in samples if isinstance(sample, int) and sample >= least]
    return [sample for sample in samples if sample not in symbol.excluded]


def _test(sample: object, question: str, subject: object) -> bool:
    return bool(sample) if question == "truth" else holds(sample, question, subject)

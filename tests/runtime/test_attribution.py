"""The search for what each fix did, on programs that are plain functions of the chosen fixes."""

import itertools

import pytest

from torchlint.runtime.attribution import Experiment
from torchlint.runtime.guest.protocol import Report


def judge(count, program, reached=None):
    """`program` gives a loss, or the text of an error."""

    def trial(chosen):
        result, marks = program(chosen), [str(fix) for fix in (range(count) if reached is None else reached)]
        if isinstance(result, str):
            return Report("timeout" if result == "timeout" else "failed", error=result, reached=marks)
        return Report("stopped", observed={"losses": [result]}, reached=marks)

    experiment = Experiment(count, trial)
    outcomes = experiment.outcomes()
    return [outcomes[fix].verdict for fix in range(count)], experiment.runs


def test_many_harmless_fixes_take_two_runs():
    assert judge(20, lambda chosen: 1.0, reached=range(19)) == (["preserves"] * 19 + ["not reached"], 2)


def test_failure_that_no_fix_touches_takes_two_runs():
    assert judge(5, lambda chosen: "no GPU") == (["still fails"] * 5, 2)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (lambda c: 1.0 if 0 in c else "a", ["repairs", "preserves", "preserves"]),
        (lambda c: "a" if 0 not in c else "b" if 2 not in c else 1.0, ["repairs", "preserves", "repairs"]),
        (lambda c: 1.0 if c & {0, 1} else "a", ["repairs", "repairs", "preserves"]),
        (lambda c: "a" if 0 not in c else "b" if 1 in c else 1.0, ["repairs", "breaks", "preserves"]),
        (lambda c: "b" if 1 in c else 2.0 if 2 in c else 1.0, ["preserves", "breaks", "changes"]),
        (lambda c: "clash" if {0, 2} <= c else 1.0, ["preserves", "preserves", "breaks"]),
        (lambda c: "timeout" if 1 in c else 1.0, ["preserves", "inconclusive", "preserves"]),
        (lambda c: "timeout", ["inconclusive"] * 3),
    ],
    ids=["one", "hidden", "either", "repair and break", "break and change", "clash", "hangs", "always hangs"],
)
def test_finds_which_fix_did_what(program, expected):
    assert judge(3, program)[0] == expected


def test_noise_is_no_change_but_a_larger_difference_is():
    noise = itertools.cycle([0.0, 0.002, 0.001])
    assert judge(1, lambda chosen: 1 + next(noise))[0] == ["preserves"]
    assert judge(1, lambda chosen: 1 + next(noise) + len(chosen))[0] == ["changes"]

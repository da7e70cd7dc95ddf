"""The search for what each fix did, on programs that are plain functions of the chosen fixes."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import pytest

from torchlint.runtime.attribution import Experiment
from torchlint.runtime.comparing import compare_results
from torchlint.runtime.guest.protocol import Report
from torchlint.runtime.verification import verify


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


@pytest.mark.parametrize(
    ("noise", "effect", "verdict"),
    [(1e-6, 0, "preserves"), (1e-6, 1e-3, "changes"), (1e-2, 1, "changes"), (1e-2, 0, "inconclusive")],
)
def test_noise_is_no_change_but_can_hide_one(noise, effect, verdict):
    draws = itertools.cycle([0.0, 2 * noise, noise])
    assert judge(1, lambda chosen: 1 + next(draws) + effect * len(chosen))[0] == [verdict]


@pytest.mark.parametrize(
    ("outputs", "verdict", "detail"),
    [
        (["loss 0.5 in 1.1 s", "loss 0.5 in 1.2 s", "loss 0.5 in 1.3 s"], "preserves", ""),
        (["took 1 s", "took 2 s", "took 1 s", "took 3 s"], "preserves", ""),
        (["<Net at 0x7f00>", "<Net at 0x7fa0>"], "preserves", ""),
        (["acc 0.9 in 1 s", "acc 0.1 in 2 s", "acc 0.9 in 3 s", "acc 0.1 in 4 s"], "changes", "'acc 0.1 in 2 s' in"),
        (["1%\r9%\nacc 0.9", "1%\nacc 0.1", "2%\nacc 0.9", "5%\r6%\nacc 0.1"], "changes", "'acc 0.1' in"),
        (["cat", "dog", "cat", "dog"], "changes", "no longer printed 'cat'"),
    ],
)
def test_printed_results_count_and_times_do_not(outputs, verdict, detail):
    reports = (Report("finished", observed={"losses": [1.0]}, output=text) for text in outputs)
    outcome = compare_results(next(reports), next(reports), lambda: next(reports), lambda: next(reports))
    assert (outcome.verdict, detail in outcome.detail) == (verdict, True)


@pytest.mark.parametrize(
    ("gpu_report", "is_safe", "verdict", "is_accepted"),
    [
        (Report("stopped", cut_loops=["a.py:1"]), False, "preserves", True),
        (Report("stopped", untaken_branches=["a.py:2"]), False, "inconclusive", False),
        (Report("stopped", untaken_branches=["a.py:2"]), True, "preserves", True),
        (Report("stopped", halted_at="a.py:3"), False, "inconclusive", False),
        (Report("unsupported"), False, "inconclusive", False),
        (Report("unsupported"), True, "inconclusive", True),
        (Report("failed", cut_loops=["a.py:1"]), True, "inconclusive", True),
    ],
)
def test_code_that_never_ran_is_no_proof(gpu_report, is_safe, verdict, is_accepted):
    reports = {"cpu": Report("finished", reached=["0"]), "cuda": replace(gpu_report, reached=["0"])}
    candidates = SimpleNamespace(fixes=[None], is_safe=lambda fix: is_safe)
    result = verify(candidates, list(reports), lambda device, is_long: lambda chosen: reports[device])
    assert (result.devices[1].outcomes[0].verdict, bool(result.accepted)) == (verdict, is_accepted)

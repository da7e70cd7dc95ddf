"""Working programs that are aimed at the safe fixes. Each must print the same after `--fix` as before.

A line whose finding has a fix ends in `# safe: name` or `# unsafe: name`. A program runs on the simulated GPU, unless
its text says "On the CPU" or "On both devices".
"""

import ast
import inspect
import re
import sys
from pathlib import Path

import pytest

import torchlint
from torchlint.rules.registry import all_rules
from torchlint.rules.unused_suppression import UNUSED_SUPPRESSION
from torchlint.testing import read_cases

MARKER = re.compile(r" *# (safe|unsafe): ([a-z0-9-]+)")
DEVICES = {"On the CPU": ["cpu"], "On both devices": ["simulated-cuda", "cpu"]}
CASES = {
    f"{file.stem}: {case.title}": case
    for file in sorted((Path(__file__).parent / "safe_fixes").glob("*.md"))
    for case in read_cases(file, preamble=True)
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def may_grade_a_fix_safe(module):
    """Whether its source says so, or that of a function from `fixes` which it imports."""
    constants = (
        each.value for each in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(each, ast.Constant)
    )
    helpers = {inspect.getmodule(each) for each in vars(module).values() if inspect.isfunction(each)} - {module}
    builders = (each for each in helpers if each.__name__.startswith("torchlint.fixes."))
    return "safe" in constants or any(map(may_grade_a_fix_safe, builders))


RULES = [UNUSED_SUPPRESSION.name] + [
    rule.name for rule in all_rules() if rule.check and may_grade_a_fix_safe(sys.modules[rule.check.__module__])
]


def marks(case):
    return sorted(
        (name, row, *found)
        for name, code in case.files.items()
        for row, line in enumerate(code.split("\n"), start=1)
        for found in MARKER.findall(line)
    )


def write(case, folder):
    (folder / ".git").mkdir(parents=True)
    for name, code in {"requirements.txt": "torch==2.13.0\n", **case.files}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(MARKER.sub("", code))
    return folder


def code_in(folder):
    return {file.relative_to(folder): file.read_text() for file in folder.rglob("*.py")}


def test_every_rule_with_a_safe_fix_has_a_program_that_gets_it():
    graded = {(applicability, rule) for case in CASES.values() for *_, applicability, rule in marks(case)}
    assert {rule for applicability, rule in graded if applicability == "safe"} == set(RULES)


@each_case
def test_fixes_are_graded_as_marked(case, tmp_path):
    findings = (each for each in torchlint.check(write(case, tmp_path), select=RULES) if each.fix)
    graded = [
        (f.filename.relative_to(tmp_path).as_posix(), f.location.row, f.fix.applicability, f.name) for f in findings
    ]
    assert sorted(graded) == marks(case)


@pytest.mark.runs
@each_case
def test_program_prints_the_same_after_its_safe_fixes(case, cli, run_forked, tmp_path):
    original, fixed = write(case, tmp_path / "original"), write(case, tmp_path / "fixed")
    cli("check", "--fix", "--no-cache", "--select", ",".join(RULES), str(fixed))
    has_changed = code_in(fixed) != code_in(original)
    for device in next((each for words, each in DEVICES.items() if words in case.text), ["simulated-cuda"]):
        before = run_forked("--device", device, original / "main.py", cwd=original)
        assert before.returncode == 0 and before.stdout, before.stderr
        if has_changed:
            after = run_forked("--device", device, fixed / "main.py", cwd=fixed)
            assert (after.returncode, after.stdout) == (0, before.stdout), after.stderr
    assert has_changed == any("safe" in each for each in marks(case))

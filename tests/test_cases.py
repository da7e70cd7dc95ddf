from pathlib import Path

import pytest

import torchlint
from torchlint.rules.registry import all_rules
from torchlint.testing import assert_findings, read_cases

OPT_IN = ("discarded-conversion", "device-compared-with-string", "eval-not-entered")
SELECTED = [rule.code for rule in all_rules() if rule.is_default or rule.name in OPT_IN]
CASES = [
    pytest.param(case, id=f"{file.stem}: {case.title}")
    for file in sorted((Path(__file__).parent / "cases").glob("*.md"))
    for case in read_cases(file, preamble=True)
]


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    assert_findings(case, select=SELECTED)


@pytest.mark.parametrize("case", CASES)
def test_fixes_compile_and_settle(case, tmp_path):
    case.write(tmp_path)
    for file in tmp_path.rglob("*.py"):
        fixed = torchlint.fix_source(file.read_text(), file, unsafe=True, select=SELECTED)
        compile(fixed, file, "exec")
        assert [finding.name for finding in torchlint.check_source(fixed, file, select=SELECTED) if finding.fix] == []

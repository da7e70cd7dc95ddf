from pathlib import Path

import pytest
from markdown_cases import MARKER, read_cases

import torchlint
from torchlint.rules.registry import all_rules

OPT_IN = ("discarded-conversion", "device-compared-with-string", "eval-not-entered")
SELECTED = [rule.code for rule in all_rules() if rule.is_default or rule.name in OPT_IN]
CASES = [
    pytest.param(case, id=f"{file.stem}: {case.title}")
    for file in sorted((Path(__file__).parent / "cases").glob("*.md"))
    for case in read_cases(file, preamble=True)
]


@pytest.mark.parametrize("case", CASES)
def test_case(case, tmp_path):
    case.write(tmp_path)
    found = torchlint.check(tmp_path, select=SELECTED)
    summary = sorted((f.filename.relative_to(tmp_path).as_posix(), f.location.row, f.severity, f.name) for f in found)
    assert summary == case.expected()

    main = tmp_path / "main.py"
    for applicability, expected in case.fixed.items():
        original = MARKER.sub("", case.files["main.py"])
        assert torchlint.fix_source(original, main, unsafe=applicability == "unsafe", select=SELECTED) == expected
        if "safe" not in case.fixed:
            assert torchlint.fix_source(original, main, select=SELECTED) == original


@pytest.mark.parametrize("case", CASES)
def test_fixes_compile_and_settle(case, tmp_path):
    case.write(tmp_path)
    for file in tmp_path.rglob("*.py"):
        fixed = torchlint.fix_source(file.read_text(), file, unsafe=True, select=SELECTED)
        compile(fixed, file, "exec")
        assert [finding.name for finding in torchlint.check_source(fixed, file, select=SELECTED) if finding.fix] == []

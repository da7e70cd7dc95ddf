from pathlib import Path

import pytest

import torchlint
from torchlint.rules.registry import all_rules, page
from torchlint.testing import MARKER, read_cases

PAGES = Path(__file__).parents[1] / "rules"
each_rule = pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.name)


def sections(rule):
    return {case.title: case for case in read_cases(PAGES / f"{rule.name}.md")}


def selection(rule):
    return [each.code for each in all_rules() if each.is_default or each is rule]


def test_every_page_belongs_to_a_rule():
    assert sorted(file.stem for file in PAGES.iterdir()) == sorted(rule.name for rule in all_rules())


@each_rule
def test_page_is_complete(rule):
    assert page(rule).startswith(f"# {rule.name} ({rule.code})\n")
    titles = [title.removesuffix(" by hand") for title in sections(rule)]
    assert titles == ["Wrong", "Fixed", "Fine"] or rule.code.startswith("TL0")


@each_rule
def test_programs_have_the_marked_findings(rule, tmp_path):
    for case in sections(rule).values():
        case.write(tmp_path)
        found = torchlint.check_source(case.files["main.py"], tmp_path / "main.py", select=selection(rule))
        expected = [] if rule.needs_a_run else case.expected()  # test_pages_run.py holds those against a run
        assert [("main.py", f.location.row, f.severity, f.name) for f in found] == expected
        assert [name for *_, name in case.expected()] == ([rule.name] if case.title == "Wrong" else [])


@each_rule
def test_fix_is_the_one_shown(rule, tmp_path):
    cases = sections(rule)
    if "Wrong" in cases:
        cases["Wrong"].write(tmp_path)
        wrong = MARKER.sub("", cases["Wrong"].files["main.py"])
        expected = cases["Fixed"].files["main.py"] if "Fixed" in cases else wrong
        assert torchlint.fix_source(wrong, tmp_path / "main.py", unsafe=True, select=selection(rule)) == expected


def test_index_lists_every_rule():
    rows = [line for line in (PAGES.parent / "docs/rules.md").read_text().splitlines() if line.startswith("| TL")]
    assert rows == [f"| {r.code} | [{r.name}](../rules/{r.name}.md) | {r.summary} |" for r in all_rules()]

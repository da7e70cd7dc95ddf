"""What must hold for any program, tried on seeded samples of those in the rule pages and in tests/cases.

To search further: `PROPERTY_SEED=1 PROPERTY_SAMPLE=5000 pytest tests/test_properties.py`.
"""

import ast
import json
import os
import re
from pathlib import Path
from random import Random

import mutating
import own_words
import pytest
import rewriting

import torchlint
from torchlint.library.core.registry import Registry
from torchlint.testing import MARKER, read_cases

TESTS = Path(__file__).parent
SEED, SAMPLE = os.environ.get("PROPERTY_SEED", "0"), int(os.environ.get("PROPERTY_SAMPLE", "120"))
RULES = {"select": ["ALL"], "ignore": ["unused-suppression"]}
SUPPRESSION = re.compile(r"#.*(noqa|torchlint).*", re.IGNORECASE)


def compiles(code):
    try:
        compile(code, "main.py", "exec")
    except (SyntaxError, ValueError):
        return False
    return True


def code_of(case):
    return MARKER.sub("", case.files["main.py"])


CASES = [
    (f"{file.stem}: {case.title}", case)
    for file in sorted([*TESTS.glob("cases/*.md"), *TESTS.glob("*.md"), *TESTS.parent.glob("rules/*.md")])
    for case in read_cases(file, preamble=file.parent.name != "rules")
    if "main.py" in case.files and compiles(code_of(case))
]
pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore:invalid:DeprecationWarning")


@pytest.fixture
def sample(request, tmp_path):
    """Each case is drawn, and damaged, by a seed of its own: adding one doesn't change what the others go through."""
    seeded = [(Random(f"{SEED} {request.node.name} {title}"), title, case) for title, case in CASES]
    drawn = []
    for i, (random, title, case) in enumerate(sorted(seeded, key=lambda each: each[0].random())[:SAMPLE]):
        (tmp_path / str(i)).mkdir()
        case.write(tmp_path / str(i))
        drawn.append((random, title, case, tmp_path / str(i) / "main.py"))
    return drawn


def by_statement(code, path):
    """The findings, each with the number of its statement in place of its row."""
    statements = [
        node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.stmt) and not own_words.is_added(node)
    ]
    starts = [(min(each.lineno for each in (s, *getattr(s, "decorator_list", ()))), s.col_offset) for s in statements]
    return sorted(
        (sum(start < (f.location.row, f.location.column) for start in starts), f.name, f.severity)
        for f in torchlint.check_source(code, path, **RULES)
    )


@pytest.mark.parametrize(
    "rewrite",
    [
        rewriting.renamed_variables,
        rewriting.aliased_imports,
        rewriting.reformatted,
        rewriting.commented,
        own_words.renamed_definitions,
        own_words.renamed_members,
        own_words.with_unused_strings,
        own_words.with_an_unused_class,
    ],
)
def test_spelling_never_changes_the_findings(sample, rewrite):
    failures = []
    for random, title, case, path in sample:
        code = SUPPRESSION.sub("", code_of(case))
        rewritten = rewrite(random, code, "\n".join(text for name, text in case.files.items() if name != "main.py"))
        before, after = by_statement(code, path), by_statement(rewritten, path)
        if before != after:
            failures.append(f"{title}: {sorted(set(before) ^ set(after))} in {keep(rewritten, path)}")
    assert not failures, "\n".join(failures)


def test_detectors_change_nothing(sample, monkeypatch):
    def watched(subscriber):
        def run(m, event):
            before = len(m.journal), m.unseen_calls, m.path
            subscriber(m, event)
            calls.append((subscriber.__module__, before == (len(m.journal), m.unseen_calls, m.path)))

        return run if subscriber.__module__.startswith("torchlint.detectors") else subscriber

    calls, subscribers = [], Registry.subscribers
    monkeypatch.setattr(Registry, "subscribers", lambda *given: [watched(each) for each in subscribers(*given)])
    for _, _, case, path in sample:
        torchlint.check_source(code_of(case), path)
    assert calls and {module for module, is_unchanged in calls if not is_unchanged} == set()


def unchanged(random, code, donor):
    return code


def reformatted(random, code, donor):
    return rewriting.commented(random, rewriting.reformatted(random, code, ""), "")


@pytest.mark.parametrize(
    "change",
    [
        unchanged,
        reformatted,
        mutating.with_odd_calls,
        mutating.with_odd_statements,
        mutating.with_typos,
        mutating.as_odd_notebook,
    ],
)
def test_nothing_crashes_and_fixes_compile_and_settle(sample, change):
    failures = []
    for random, title, case, main in sample:
        code = change(random, code_of(case), code_of(random.choice(CASES)[1]))
        path = main.with_suffix(".ipynb") if change is mutating.as_odd_notebook else main
        if fault := fault_in_fixing(code, path):
            failures.append(f"{title}: {fault} in {keep(code, path)}")
    assert not failures, "\n".join(failures)


def fault_in_fixing(code, path):
    try:
        fixed = torchlint.fix_source(code, path, unsafe=True, **RULES)
        left = torchlint.check_source(fixed, path, **RULES)
    except torchlint.InternalError as error:
        return str(error)
    if path.suffix == ".py" and compiles(code):
        if not compiles(fixed) or any(finding.code.startswith("TL0") for finding in left):
            return "valid code has become unreadable"
        if unsettled := [finding.name for finding in left if finding.fix]:
            return f"the fixes of {unsettled} don't settle"
    return None


def keep(code, path):
    path.write_bytes(code.encode())
    return path


def test_cached_equals_uncached_from_edit_to_edit(sample, cli, tmp_path):
    several_files = [each for each in CASES if len(each[1].files) > 1]
    random = Random(SEED)
    for i, (_, case) in enumerate(random.sample(several_files, min(len(several_files), SAMPLE // 4))):
        case.write(tmp_path / str(i))

    def check(*flags):
        folders = [str(tmp_path / str(i)) for i in range(len(sample) // 3)]
        return json.loads(cli("check", "--select", "ALL", "--output-format", "json", *flags, *folders).stdout)

    first = check()
    assert first == check() == check("--no-cache", "--jobs", "2")
    for file in sorted(tmp_path.glob("*/**/*.*")):
        if file.is_file() and file.name not in ("main.py", "torchlint.toml") and random.random() < 0.5:
            file.unlink() if random.random() < 0.5 else file.write_text(random.choice(["", "torch==1.12.1\n"]))
    assert first != check() == check("--no-cache")

"""What `check` does with baselines."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from torchlint.cli.errors import Failure
from torchlint.engine.cache_store import CacheStore
from torchlint.engine.runs import Run
from torchlint.engine.tasks import FileResult
from torchlint.reports.baseline import Baseline
from torchlint.reports.text import Texts, plural, shown_path


def configured_baselines(files: Sequence[Path], run: Run) -> dict[Path, Baseline]:
    """For each file that has one. Before the check, so that a missing one doesn't waste it, or show after a fix."""
    named = {file: baseline for file in files if (baseline := run.configuration.baseline(file))}
    read = {each: Baseline.read(each) for each in dict.fromkeys(named.values())}
    return {file: read[baseline] for file, baseline in named.items()}


def write_baseline(baseline: Baseline, results: Sequence[FileResult], texts: Texts) -> str:
    if any(result.error for result in results):
        raise Failure("the baseline was not written, since not every file could be checked")
    findings = [finding for result in results for finding in result.findings]
    count = baseline.write([result.path for result in results], findings, texts)
    for result in results:
        result.findings = []
    return f"Checked {plural(len(results), 'file')}: {shown_path(baseline.file)} lists {plural(count, 'finding')}."


def apply_baselines(baselines: dict[Path, Baseline], results: Sequence[FileResult], texts: Texts, run: Run) -> str:
    """Takes the listed findings out of the results, and says how many those were."""
    hidden = gone = 0
    distinct = {each.file: each for each in baselines.values()}
    for baseline in distinct.values():
        own = [result for result in results if baselines.get(result.path) is baseline]
        findings = [finding for result in own for finding in result.findings]
        new, unmatched = baseline.sift(findings, texts)
        kept = set(new)
        for result in own:
            result.findings = [finding for finding in result.findings if finding in kept]
        hidden += len(findings) - len(new)
        # An entry has gone only if this run would have found it.
        checked = {baseline.name_of(each.path): each.path for each in own if unmatched and not each.error}
        gone += sum(each.path in checked and each.rule in _selected(checked[each.path], run) for each in unmatched)
    subject, pronoun = ("baselines hide", "They list") if len(distinct) > 1 else ("baseline hides", "It lists")
    advice = f" {pronoun} {gone} more that {'has' if gone == 1 else 'have'} gone: --write-baseline updates it."
    return f"The {subject} {plural(hidden, 'finding')}.{advice * bool(gone)}"


def _selected(path: Path, run: Run) -> list[str]:
    """The names of a file's rules. They are cached, since working them out imports the whole analysis."""
    store = CacheStore(run.cache_folder, ".rules") if run.cache_folder else None
    key = run.configuration.fingerprint(path)
    if store and (body := store.get(path, key)):
        return list(json.loads(body))
    settings = run.configuration.settings(path)
    names = [settings.known_rules.find(code).name for code in settings.rules]
    if store:
        store.put(path, key, json.dumps(names).encode())
    return names

"""Holds the table of changed names against the source of every release: `python scripts/check_api_history.py FOLDER`.

releases.py says what FOLDER holds. Warnings that are raised in C++ can't be seen here: for torch's native functions
only the releases that add and remove them are checked.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version
from releases import Defined, Release, releases

from torchlint.library.core.changes import Change
from torchlint.library.core.specs import all_packages, spec_of

_ONLY_RAISES = re.compile(r"raise RuntimeError.{0,160}removed|_linalg_utils import", re.DOTALL)
_WARNS = re.compile(r"deprecated\(|warn\(.{0,200}(deprecat|renamed)|_make_deprecate|warn_deprecated", re.I | re.DOTALL)
_WARNS_IN_A_CALLEE = re.compile(r"torch\.(Tensor\.lu|lu|chain_matmul|set_default_tensor_type|nn\.utils\.weight_norm)")


def source_of(release: Release, name: str) -> str | None:
    definition = release.find(name)
    return ast.unparse(definition.node) if isinstance(definition, Defined) else None


def works(release: Release, name: str) -> bool:
    """torch keeps a removed function or module for some time, as a stub that raises."""
    is_stub = "linalg" not in name and _ONLY_RAISES.search(source_of(release, name) or "")
    is_stub = is_stub or any(isinstance(each, ast.Raise) for each in release.body(name))
    return release.find(name) is not None and not is_stub


def disagreements(change: Change, release: Release) -> Iterator[str]:
    def has_reached(series: str | None) -> bool:
        return series is not None and Version(release.series) >= Version(series)

    is_there = works(release, change.name)
    if change.added and is_there != has_reached(change.added):
        yield f"isn't new in {change.added}"
    if is_there and has_reached(change.removed):
        yield "is still there"
    is_needed = has_reached(change.successor_added or change.removed or change.deprecated)
    if is_needed and (change.successor or "").startswith(f"{change.library}.") and not works(release, change.successor):
        yield f"lacks {change.successor}"
    text = None if _WARNS_IN_A_CALLEE.fullmatch(change.name) else source_of(release, change.name)
    if is_there and text and has_reached(change.deprecated) and not change.is_quiet and not _WARNS.search(text):
        yield "has no warning in Python"


def wrong_weights(release: Release) -> Iterator[str]:
    for file in release.root.glob("torchvision/models/**/*.py"):
        module = ".".join(file.relative_to(release.root).with_suffix("").parts)
        pattern = r'weights=\(\s*"pretrained",\s*(.*?)\)\s*(?:,\s*weights_backbone.*?)?\)\ndef (\w+)'
        for default, builder in re.findall(pattern, file.read_text(), re.DOTALL):
            ours = spec_of(f"{module}.{builder}").legacy_weights or None
            if ours and not default.endswith(f".{ours}"):
                yield f"{module}.{builder}: `pretrained=True` is {default} in {release.series}"


def main(folder: Path) -> int:
    problems = []
    changes = [change for package in all_packages() for change in package.changed_names.values()]
    for library in ("torch", "torchvision", "peft"):  # transformers binds its names only when it runs
        history = releases(folder, library)
        for change in (each for each in changes if each.library == library):
            problems += [f"{change.name}: {text} in {r.series}" for r in history for text in disagreements(change, r)]
            having = [each for each in history if not change.removed and works(each, change.name)]
            if having and having[-1] is not history[-1]:
                problems.append(f"{change.name}: is removed after {having[-1].series}")
            before = [each for each in history if change.removed and Version(each.series) < Version(change.removed)]
            if before and not works(before[-1], change.name):
                problems.append(f"{change.name}: is gone already in {before[-1].series}")
        problems += [text for release in history for text in wrong_weights(release)]
    print(*problems, sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

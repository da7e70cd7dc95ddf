"""Where library versions came from, and what is wrong with the files that pin them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from torchlint.engine.tasks import FileResult
from torchlint.findings import Notice, VersionOrigin
from torchlint.library.core.versions import Versions
from torchlint.reports.text import plural, printable, shown_path


def notice_text(notice: Notice) -> str:
    return f"{_place(notice.filename, notice.row)}: {printable(notice.message)}"


def origin_lines(results: Sequence[FileResult]) -> Iterator[str]:
    """One for each pin, however many files it holds for."""
    files: dict[VersionOrigin, list[Path]] = {}
    for result in results:
        for origin in result.versions:
            files.setdefault(origin, []).append(result.path)
    for origin, paths in files.items():
        checked = shown_path(paths[0]) if len(paths) == 1 else plural(len(paths), "file")
        places = ", ".join(_place(*each) for each in origin.places) or "the `versions` setting"
        yield f"{checked}: {origin.library} {origin.allowed or 'in any version'}, from {places}{_coverage(origin)}"


def _coverage(origin: VersionOrigin) -> str:
    from torchlint.library.core.keywords import covered_series, covers  # and with them, the analysis

    series = covered_series().get(origin.library)
    if series is None or covers(origin.library, Versions({origin.library: origin.allowed})):
        return ""
    return f" (the signatures are those of {series[0]} to {series[1]}, so unknown-keyword reports typos only)"


def _place(path: Path, row: int | None) -> str:
    return shown_path(path) + f":{row}" * bool(row)

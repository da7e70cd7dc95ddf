from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any

import click

from torchlint.cli.errors import Failure
from torchlint.cli.options import build_configuration, configuration_options
from torchlint.config.options import UsageError
from torchlint.engine.cache import default_folder
from torchlint.engine.files import FileResult, FixMode
from torchlint.engine.runs import Run, absolute
from torchlint.reports import concise, diff, full, json, lsp, summary
from torchlint.reports.text import Texts, plural, printable, shown_path

_FORMATS = {"full": full.render, "concise": concise.render, "json": json.render, "lsp": lsp.render}
_FAILING = {"error": ("error",), "warning": ("error", "warning")}


@click.command()
@click.argument("paths", nargs=-1)
@click.option("--fix", is_flag=True, help="Apply the safe fixes.")
@click.option("--unsafe-fixes", is_flag=True, help="With --fix or --diff, take the unsafe fixes too.")
@click.option("--diff", "show_diff", is_flag=True, help="Print the fixes as a diff and write nothing; exit 1 if any.")
@click.option("--output-format", type=click.Choice(list(_FORMATS)), default="full", show_default=True)
@click.option("--statistics", is_flag=True, help="Print how many findings each rule has.")
@configuration_options
@click.option("--force-exclude", is_flag=True, help="Apply the exclusions to paths that are named, too.")
@click.option("--respect-gitignore/--no-respect-gitignore", default=True, help="Skip what .gitignore lists (default).")
@click.option("--stdin-filename", metavar="PATH", help="The file that standard input stands for.")
@click.option(
    "--fail-on", type=click.Choice(list(_FAILING)), default="warning", help="The least severity that exits 1."
)
@click.option("-e", "--exit-zero", is_flag=True, help="Exit 0 even with findings.")
@click.option("-n", "--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option(
    "-j", "--jobs", type=click.IntRange(min=1), help="How many processes to use (default: one for each core)."
)
@click.option("-v", "--verbose", is_flag=True, help="Also list the imports that weren't found in the project.")
@click.option("-q", "--quiet", is_flag=True, help="Print the findings only.")
def check(
    paths: Sequence[str],
    fix: bool,
    unsafe_fixes: bool,
    show_diff: bool,
    output_format: str,
    statistics: bool,
    force_exclude: bool,
    respect_gitignore: bool,
    stdin_filename: str | None,
    fail_on: str,
    exit_zero: bool,
    no_cache: bool,
    jobs: int | None,
    verbose: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Check Python files and Jupyter notebooks: the current folder by default, or standard input with `-`."""
    mode: FixMode | None = ("unsafe" if unsafe_fixes else "safe") if fix or show_diff else None
    reads_stdin = "-" in paths or stdin_filename is not None
    if reads_stdin and set(paths) - {"-"}:
        raise Failure("standard input can't be checked together with paths")
    unsaved: dict[Path, bytes] = {}
    try:
        run = Run(
            build_configuration(**options),
            None if no_cache else default_folder(),
            jobs,
            force_exclude,
            respect_gitignore,
        )
        if reads_stdin:
            path, data = absolute(stdin_filename or "-"), sys.stdin.buffer.read()
            results = [] if run.skips(path) else [run.check_data(path, data, mode)]
            unsaved[path] = next((each.fixed_data for each in results if each.fixed_data is not None), data)
        else:
            files = run.files(paths or ["."])
            results = run.fix(files, mode) if mode and not show_diff else run.check(files, mode)
    except UsageError as error:
        raise Failure(error) from error
    except BrokenExecutor as error:
        raise Failure("a worker process was killed, perhaps for lack of memory; try --jobs 1") from error

    _print_remarks(results, verbose)
    findings = [finding for result in results for finding in result.findings]
    if show_diff:
        has_failed = _print_diff(results, quiet)
    else:
        # Standard output belongs to the fixed code, where that came from standard input.
        filters = reads_stdin and fix
        if filters:
            click.echo(b"".join(unsaved.values()), nl=False)
        is_for_people = output_format in ("full", "concise")
        render = _FORMATS[output_format]
        text = summary.statistics(findings, not is_for_people) if statistics else render(findings, Texts(unsaved))
        click.echo(text, nl=False, err=filters, color=_wants_colour())
        if not quiet:
            click.echo(summary.summary(results), err=filters or not is_for_people)
        has_failed = any(finding.severity in _FAILING[fail_on] for finding in findings)
    sys.exit(2 if any(result.error for result in results) else int(has_failed and not exit_zero))


def _wants_colour() -> bool | None:
    return False if os.environ.get("NO_COLOR") else True if os.environ.get("FORCE_COLOR") else None


def _print_remarks(results: Sequence[FileResult], verbose: bool) -> None:
    for result in results:
        path = shown_path(result.path)
        remarks = [f"warning: {path}:{notice}" for notice in result.notices]
        if result.error:
            remarks.append(f"error: {path}: {result.error}")
        if verbose and result.unresolved_imports:
            remarks.append(f"{path}: unresolved imports: {', '.join(result.unresolved_imports)}")
        for remark in remarks:
            click.echo(printable(remark), err=True)


def _print_diff(results: Sequence[FileResult], quiet: bool) -> bool:
    """Returns whether anything would change, or couldn't be read."""
    for result in results:
        if result.original_data is not None and result.fixed_data is not None:
            patch = diff.render(result.path, result.original_data, result.fixed_data)
            lines = patch.decode(errors="replace").splitlines()
            click.echo("".join(printable(line) + "\n" for line in lines) if sys.stdout.isatty() else patch, nl=False)
    unreadable = [finding for result in results for finding in result.findings if finding.code.startswith("TL0")]
    click.echo(concise.render(unreadable, Texts()), nl=False, err=True)
    fixes = sum(len(result.fixed) for result in results)
    if not quiet:
        click.echo(f"Checked {plural(len(results), 'file')}: would apply {plural(fixes, 'fix', 'es')}.", err=True)
    return bool(fixes or unreadable)

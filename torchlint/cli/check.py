from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import click

from torchlint.cli import baselines
from torchlint.cli.errors import Failure
from torchlint.cli.options import build_configuration, configuration_options
from torchlint.cli.output import Output, output_options
from torchlint.config.options import UsageError
from torchlint.engine.cache_store import default_folder
from torchlint.engine.runs import Run, absolute
from torchlint.engine.tasks import FileResult, FixMode
from torchlint.reports import concise, diff, pins, summary
from torchlint.reports.baseline import Baseline
from torchlint.reports.text import Texts, plural, printable, shown_path
from torchlint.rules.unreadable import UNREADABLE

_FAILING = {"error": ("error",), "warning": ("error", "warning")}
_FILES_IN_A_LONG_RUN = 20


@click.command(short_help="Find bugs in Python files and notebooks, without running them.")
@click.argument("paths", nargs=-1)
@click.option("--fix", is_flag=True, help="Apply the safe fixes.")
@click.option("--unsafe-fixes", is_flag=True, help="With --fix or --diff, take the unsafe fixes too.")
@click.option("--diff", "show_diff", is_flag=True, help="Print the fixes as a diff and write nothing; exit 1 if any.")
@click.option("--add-noqa", is_flag=True, help="Add a comment that silences each finding.")
@click.option("--baseline", metavar="FILE", help="Leave out the findings that this file lists.")
@click.option("--no-baseline", is_flag=True, help="Don't use the configured baseline.")
@click.option("--write-baseline", metavar="FILE", help="List the findings in this file, in place of printing them.")
@output_options
@click.option("--statistics", is_flag=True, help="Print how many findings each rule has.")
@configuration_options
@click.option("--force-exclude", is_flag=True, help="Apply the exclusions to paths that are named, too.")
@click.option("--respect-gitignore/--no-respect-gitignore", default=True, help="Skip what .gitignore lists (default).")
@click.option("--stdin-filename", metavar="PATH", help="The file that standard input stands for.")
@click.option(
    "--fail-on", type=click.Choice(list(_FAILING)), help="The least severity that exits 1 (default: warning)."
)
@click.option("-e", "--exit-zero", is_flag=True, help="Exit 0 even with findings.")
@click.option("-n", "--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option(
    "-j", "--jobs", type=click.IntRange(min=1), help="How many processes to use (default: one for each core)."
)
@click.option(
    "-v",
    "--verbose",
    is_flag=True,
    help="Also say where each library's version came from, and which imports weren't found.",
)
@click.option("-q", "--quiet", is_flag=True, help="Print the findings only.")
def check(
    paths: Sequence[str],
    fix: bool,
    unsafe_fixes: bool,
    show_diff: bool,
    add_noqa: bool,
    baseline: str | None,
    no_baseline: bool,
    write_baseline: str | None,
    output_format: str,
    output_file: Path | None,
    statistics: bool,
    force_exclude: bool,
    respect_gitignore: bool,
    stdin_filename: str | None,
    fail_on: str | None,
    exit_zero: bool,
    no_cache: bool,
    jobs: int | None,
    verbose: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Check Python files and Jupyter notebooks: the current folder by default, or standard input with `-`."""
    _refuse_together(add_noqa=add_noqa, fix=fix)
    _refuse_together(add_noqa=add_noqa, baseline=baseline, write_baseline=write_baseline)
    _refuse_together(diff=show_diff, baseline=baseline, write_baseline=write_baseline)
    _refuse_together(baseline=baseline, no_baseline=no_baseline)
    fixing: FixMode = "ignore" if add_noqa else "unsafe" if unsafe_fixes else "safe"
    mode = fixing if fix or show_diff or add_noqa else None
    reads_stdin = "-" in paths or stdin_filename is not None
    if reads_stdin and set(paths) - {"-"}:
        raise Failure("standard input can't be checked together with paths")
    unsaved: dict[Path, bytes] = {}
    try:
        written = Baseline.read(Path(write_baseline), may_be_new=True) if write_baseline else None
        named = Baseline.read(Path(baseline)) if baseline else None
        run = Run(
            build_configuration(**options),
            None if no_cache else default_folder(),
            jobs,
            force_exclude,
            respect_gitignore,
            progress=partial(_progress_bar, is_wanted=not quiet),
        )
        files = [absolute(stdin_filename or "-")] if reads_stdin else run.files(paths or ["."])
        accepted = dict.fromkeys(files, named) if named else {}
        if not (named or written or no_baseline or add_noqa or show_diff):
            accepted = baselines.configured_baselines(files, run)
        if reads_stdin:
            path, data = files[0], sys.stdin.buffer.read()
            results = [] if run.skips(path) else [run.check_data(path, data, mode)]
            unsaved[path] = next((each.fixed_data for each in results if each.fixed_data is not None), data)
        else:
            results = run.fix(files, mode) if mode and not show_diff else run.check(files, mode)
        _print_remarks(results, verbose)
        texts, remarks = Texts(unsaved), []
        if written:
            remarks.append(baselines.write_baseline(written, results, texts))
        elif accepted:
            remarks.append(baselines.apply_baselines(accepted, results, texts, run))
        for result in results if output_format == "sarif" else ():
            if not all(each.code.startswith("TL") for each in result.findings):
                run.configuration.rules(result.path)  # SARIF has a plugin's pages, which the cache doesn't hold
    except UsageError as error:
        raise Failure(error) from error

    if show_diff:
        has_failed = _print_diff(results, quiet)
    else:
        # Standard output belongs to the fixed code, where that came from standard input.
        output = Output(output_format, output_file, has_stdout=not (reads_stdin and mode))
        if not output.has_stdout:
            click.echo(b"".join(unsaved.values()), nl=False)
        findings = [finding for result in results for finding in result.findings]
        if statistics:
            output.write(summary.statistics(findings, not output.is_for_people))
        else:
            output.findings(findings, texts)
        if not write_baseline:
            remarks.insert(0, summary.summary(results, "silenced" if add_noqa else "fixed"))
        if not quiet:
            output.remark("\n".join(remarks))
        has_failed = any(
            each.severity in _FAILING[fail_on or run.configuration.fail_on(each.filename)] for each in findings
        )
    sys.exit(2 if any(result.error for result in results) else int(has_failed and not exit_zero))


def _progress_bar(
    results: Iterable[FileResult], count: int, is_wanted: bool
) -> AbstractContextManager[Iterable[FileResult]]:
    is_shown = is_wanted and count >= _FILES_IN_A_LONG_RUN and sys.stderr.isatty()
    return click.progressbar(results, count, "Checking", hidden=not is_shown, show_pos=True, file=sys.stderr)


def _refuse_together(**flags: object) -> None:
    given = [f"--{name.replace('_', '-')}" for name, value in flags.items() if value]
    if len(given) > 1:
        raise Failure(f"{given[0]} can't be used with {given[1]}")


def _print_remarks(results: Sequence[FileResult], verbose: bool) -> None:
    for notice in dict.fromkeys(notice for result in results for notice in result.setup_notices):
        click.echo(f"warning: {pins.notice_text(notice)}", err=True)
    for line in pins.origin_lines(results) if verbose else ():
        click.echo(line, err=True)
    for result in (each for each in results if each.notices or each.error or verbose):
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
    unreadable = [finding for result in results for finding in result.findings if finding.code in UNREADABLE]
    click.echo(concise.render(unreadable, Texts()), nl=False, err=True)
    fixes = sum(len(result.fixed) for result in results)
    if not quiet:
        click.echo(f"Checked {plural(len(results), 'file')}: would apply {plural(fixes, 'fix', 'es')}.", err=True)
    return bool(fixes or unreadable)

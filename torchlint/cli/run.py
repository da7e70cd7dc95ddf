from __future__ import annotations

import sys
from typing import Any

import click

from torchlint.cli.errors import Failure
from torchlint.cli.program import SETTINGS, build_job, program_options
from torchlint.config.options import UsageError
from torchlint.engine.runs import absolute
from torchlint.reports.text import plural, printable
from torchlint.runtime.guest.protocol import DEVICES, SIMULATED, Report
from torchlint.runtime.launching import run_attached
from torchlint.runtime.sources import open_program, pieces
from torchlint.source.parsing import is_notebook


@click.command(context_settings=SETTINGS)
@click.option("--device", type=click.Choice(DEVICES), help=f"Default: cuda if there is one, else {SIMULATED}.")
@click.option("--steps", type=click.IntRange(min=1), help="Stop after this many optimizer steps, or model calls.")
@program_options
def run(device: str | None, **options: Any) -> None:
    """Run a script, a notebook or a module on a real or simulated device, and explain its device errors."""
    try:
        job = build_job(**options)
        notebooks = [absolute(job.script)] if job.script and is_notebook(job.script) else []
        report, status = run_attached(job, device, {str(p.resolve()): pieces(open_program(p), {}) for p in notebooks})
    except UsageError as error:
        raise Failure(error) from error
    if report.ending == "unusable":
        raise Failure(report.error)
    for remark in _remarks(report, job.steps):
        click.echo(f"torchlint: {printable(remark)}", err=True)
    sys.exit(status)


def _remarks(report: Report, steps: int | None) -> list[str]:
    if report.ending == "stopped":
        return [f"stopped after {plural(steps or 0, 'step')}"]
    if report.ending == "unsupported":
        return ["can't simulate this: it needs a real GPU, and is not a bug in the program"]
    was_simulated = report.ending == "failed" and report.device == SIMULATED
    return [*report.explanation, *[f"this ran on {SIMULATED}, not on a real GPU"] * was_simulated]

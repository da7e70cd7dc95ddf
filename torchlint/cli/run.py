from __future__ import annotations

import sys
from typing import Any

import click

from torchlint.cli.errors import Failure
from torchlint.cli.program import SETTINGS, build_job, program_options
from torchlint.config.options import UsageError
from torchlint.engine.runs import absolute
from torchlint.reports.rehearsal import remarks
from torchlint.reports.text import printable
from torchlint.runtime.containment.enclosure import CannotContain
from torchlint.runtime.guest.protocol import DEVICES, SIMULATED
from torchlint.runtime.launching import default_device, plan_for, run_attached
from torchlint.runtime.sources import open_program, pieces
from torchlint.source.parsing import is_notebook


@click.command(context_settings=SETTINGS)
@click.option("--device", type=click.Choice(DEVICES), help=f"Default: cuda if there is one, else {SIMULATED}.")
@click.option("--steps", type=click.IntRange(min=1), help="Cut the loops short after this many steps, or model calls.")
@click.option("--write", "--uncontained", is_flag=True, help="Let a simulated or short run change files and upload.")
@program_options
def run(device: str | None, write: bool, **options: Any) -> None:
    """Run a script, a notebook or a module on a real or simulated device, and explain its device errors."""
    try:
        job = build_job(**options)
        plan = plan_for(job, device or default_device(job))
        plan.is_contained = not write and (plan.device == SIMULATED or job.steps is not None)
        notebooks = [absolute(job.script)] if job.script and is_notebook(job.script) else []
        plan.sources = {str(path.resolve()): pieces(open_program(path), {}) for path in notebooks}
        report, effects, status = run_attached(job, plan)
    except CannotContain as error:
        raise Failure(f"{error}; --write runs the program anyway, with all its writes") from error
    except UsageError as error:
        raise Failure(error) from error
    if report.ending == "unusable":
        raise Failure(report.error)
    for remark in remarks(report, effects):
        click.echo(f"torchlint: {printable(remark)}", err=True)
    sys.exit(status)

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from torchlint.cli.errors import Failure
from torchlint.cli.options import configuration_options, pop_configuration
from torchlint.cli.output import Output, output_options
from torchlint.cli.program import SETTINGS, build_job, program_options
from torchlint.config.options import UsageError
from torchlint.engine.cache_store import default_folder
from torchlint.engine.runs import Run, absolute
from torchlint.engine.workers import WorkerError
from torchlint.rehearsal.reviewing import Review, review
from torchlint.reports.rehearsal import announcement, remarks
from torchlint.reports.text import Texts, printable
from torchlint.runtime.containment.enclosure import CannotContain
from torchlint.runtime.guest.protocol import DEVICES, SIMULATED
from torchlint.runtime.launching import default_device, plan_for, real_devices, run_attached
from torchlint.runtime.sources import notebook_sources


@click.command(short_help="Run a program on a real or simulated GPU, and report its faults.", context_settings=SETTINGS)
@click.option(
    "--device",
    type=click.Choice(DEVICES),
    help=f"Default: cuda if there is one and --gpu isn't given, else {SIMULATED}.",
)
@click.option(
    "--steps", type=click.IntRange(min=1), metavar="N", help="Leave long loops after N optimizer steps or model calls."
)
@click.option("--write", "--uncontained", is_flag=True, help="Let a simulated or short run change files and upload.")
@output_options
@configuration_options
@program_options
def run(device: str | None, write: bool, output_format: str, output_file: Path | None, **options: Any) -> None:
    """Run a script, a notebook or a module on a real or simulated device, and report its faults with their causes.

    Options come before SCRIPT, and what follows it goes to the script. On a simulated device or with --steps, the run
    changes none of your files and uploads nothing, unless you give --write.
    """
    # Standard output is the program's, unless a format is asked for.
    is_asked = click.get_current_context().get_parameter_source("output_format") != ParameterSource.DEFAULT
    output = Output(output_format, output_file, has_stdout=is_asked)
    try:
        configuration = pop_configuration(options)
        job = build_job(**options)
        program = absolute(job.script or job.module or "")
        configuration.settings(program)  # a mistake in it shows now, and not after the run
        plan = plan_for(job, device or (SIMULATED if job.gpu else default_device(job)))
        if plan.device == "mps" or (plan.device == "cuda" and (device or job.gpus)):
            real_devices(job, needed=plan.device)
        plan.is_contained = not write and (plan.device == SIMULATED or job.steps is not None)
        plan.sources = notebook_sources(job.script)
        click.echo(f"torchlint: {announcement(plan)}", err=True)
        report, effects, status = run_attached(job, plan)
    except CannotContain as error:
        raise Failure(f"{error}; --write runs the program anyway, with all its writes") from error
    except UsageError as error:
        raise Failure(error) from error
    if report.ending == "unusable":
        raise Failure(report.error)
    try:
        result = review(report, program, Run(configuration, default_folder()))
    except (UsageError, WorkerError) as error:
        click.echo(f"torchlint: no findings could be made: {printable(str(error))}", err=True)
        result, status = Review(), status or 2
    else:
        output.findings(result.findings, Texts())
    for remark in remarks(report, effects, result):
        click.echo(f"torchlint: {printable(remark)}", err=True)
    sys.exit(status)

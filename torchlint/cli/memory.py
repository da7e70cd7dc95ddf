from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from torchlint.cli.errors import Failure
from torchlint.cli.options import build_configuration, configuration_file_options
from torchlint.cli.output import Output
from torchlint.cli.program import SETTINGS, build_job, ending_trials_on_sigterm, program_options
from torchlint.config.options import UsageError
from torchlint.config.settings import Configuration
from torchlint.engine.cache_store import default_folder
from torchlint.engine.runs import Run, absolute
from torchlint.engine.workers import WorkerError
from torchlint.findings import Finding
from torchlint.rehearsal.reviewing import review
from torchlint.reports import full, memory_json, memory_plot, memory_remedies
from torchlint.reports import memory as memory_text
from torchlint.reports.text import Texts, printable
from torchlint.runtime.containment.enclosure import CannotContain
from torchlint.runtime.job import Job
from torchlint.runtime.launching import run_attached
from torchlint.runtime.sizing.estimates import Estimate
from torchlint.runtime.sizing.knobs import Knob, option_knob
from torchlint.runtime.sizing.remedies import Remedies, Remedy
from torchlint.runtime.sizing.searching import Search, search
from torchlint.runtime.sizing.variants import Runner, Variant

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(short_help="Tell whether a script fits on a GPU, and what would.", context_settings=SETTINGS)
@click.option("--search", "flag", metavar="FLAG", help="Find the largest value of this option of the script that fits.")
@click.option("--remedies/--no-remedies", default=True, help="If it doesn't fit, try what would (the default).")
@click.option(
    "--steps", type=click.IntRange(min=2), default=3, show_default=True, metavar="N", help="Optimizer steps to run."
)
@click.option("--plot", type=_FILE, metavar="FILE.svg", help="Draw memory over the step that has the peak.")
@click.option("--output-format", type=click.Choice(["full", "json"]), default="full", show_default=True)
@click.option("-o", "--output-file", type=_FILE, help="Write the report to this file.")
@configuration_file_options
@program_options
def memory(
    flag: str | None,
    remedies: bool,
    plot: Path | None,
    output_format: str,
    output_file: Path | None,
    config: Sequence[str],
    isolated: bool,
    **options: Any,
) -> None:
    """Tell whether a script fits on a GPU, by running it at full size with no GPU and no weights.

    Options come before SCRIPT, and what follows it goes to the script.
    """
    output = Output(output_format, output_file)
    if plot and plot.suffix.lower() != ".svg":
        raise Failure(f"{plot}: --plot writes SVG, so the name must end in .svg")
    try:
        with ending_trials_on_sigterm():
            configuration = build_configuration(config, isolated)
            variant = Variant(_spread_over_nodes(build_job(**options)))
            knob, variant = option_knob(variant, flag) if flag else (None, variant)
            if knob and variant.card is None:
                raise UsageError("--search needs a card: name one with --gpu, or give --gpu-memory")
            estimate = _first_run(variant, output, knob)
            findings = _findings(estimate, variant.job, configuration)
            if plot and estimate.gpus:
                Output("svg", plot).write(memory_plot.render(estimate))
            told: list[str] = []
            tell = output.write if output.is_for_people and output.file is None else told.append
            tell((full.render(findings, Texts()) if findings else "") + memory_text.render(estimate))
            found = _search(variant, estimate, knob, tell) if knob and estimate.gpus else None
            tried = _remedies(variant, estimate, tell) if remedies and not knob else []
    except (CannotContain, UsageError, WorkerError) as error:
        raise Failure(error) from error
    if not output.is_for_people:
        output.write(memory_json.render(estimate, findings, tried, (knob.name, found) if knob and found else None))
    elif output.file:
        output.write("".join(told))
    if output.file:
        answer = memory_remedies.search_answer(knob.name, found) if knob and found else memory_text.verdict(estimate)
        click.echo(f"torchlint: {answer}", err=True)
    sys.exit(_status(estimate, findings, found))


def _spread_over_nodes(job: Job) -> Job:
    """More ranks than a node has GPUs take more nodes."""
    if not (job.gpus and job.nodes == 1 and job.ranks > job.gpus):
        return job
    if job.ranks % job.gpus:
        raise UsageError(f"{job.ranks} ranks don't fill a whole number of nodes with {job.gpus} GPUs each")
    return replace(job, nodes=job.ranks // job.gpus)


def _first_run(variant: Variant, output: Output, knob: Knob | None) -> Estimate:
    start = f", and {printable(knob.name)} {knob.value} to start from" if knob else ""
    click.echo(f"torchlint: running at full size, with weights that have no contents{start}", err=True)
    report, effects, status = run_attached(variant.job, variant.plan(), prints_to_stderr=output.file is None)
    if status == 128 + signal.SIGINT:
        raise KeyboardInterrupt
    if report.ending == "unusable":
        raise Failure(report.error)
    for refusal in effects.refusals:
        click.echo(f"torchlint: the trial refused {printable(refusal)}", err=True)
    return Estimate(report, variant.card)


def _findings(estimate: Estimate, job: Job, configuration: Configuration) -> Sequence[Finding]:
    crashes = [each for each in estimate.report.crashes if each not in estimate.doubtful_crashes]
    if not (crashes or estimate.report.hang):
        return ()
    program = absolute(job.script or job.module or "")
    return review(replace(estimate.report, crashes=crashes), program, Run(configuration, default_folder())).findings


def _search(variant: Variant, estimate: Estimate, knob: Knob, tell: Callable[[str], None]) -> Search:
    run = Runner()

    def estimate_for(value: int) -> Estimate:
        click.echo(f"torchlint: trying {printable(knob.name)} {value}", err=True)
        return run(knob.turn(variant, value))

    found = search(estimate_for, {knob.value: estimate})
    tell("\n" + memory_remedies.search_result(knob.name, found))
    return found


def _remedies(variant: Variant, estimate: Estimate, tell: Callable[[str], None]) -> list[Remedy]:
    if estimate.card is None or estimate.fits is not False or not estimate.has_run_through:
        return []
    click.echo("torchlint: running it again with changes, to see what would fit; --no-remedies skips this", err=True)
    remedies, tried = Remedies(variant, estimate, estimate.card), []
    tell("\n" + memory_remedies.heading(remedies.is_full_without_activations))
    for remedy in remedies:
        tried.append(remedy)
        tell(memory_remedies.remedy_line(remedy, estimate.card.has_bfloat16))
    if not tried:
        tell("  Nothing that torchlint can try applies to this program.\n")
    return tried


def _status(estimate: Estimate, findings: Sequence[Finding], found: Search | None) -> int:
    if found and found.largest:
        return 0
    if estimate.fits is False or findings:
        return 1
    return 0 if estimate.gpus and estimate.has_run_through else 2

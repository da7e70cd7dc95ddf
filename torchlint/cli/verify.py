from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import click

from torchlint.cli.errors import Failure
from torchlint.cli.options import configuration_options, pop_configuration
from torchlint.cli.program import SETTINGS, build_job, ending_trials_on_sigterm, program_options
from torchlint.config.options import UsageError
from torchlint.engine.runs import Run
from torchlint.reports import verification as reports
from torchlint.reports.text import plural
from torchlint.runtime import verification
from torchlint.runtime.candidates import find_candidates
from torchlint.runtime.containment.enclosure import CannotContain
from torchlint.runtime.guest.protocol import DEVICES, SIMULATED
from torchlint.runtime.launching import real_devices
from torchlint.runtime.trials import Trials


@click.command(short_help="Test each fix, by running a program before and after it.", context_settings=SETTINGS)
@click.option(
    "--device",
    "devices",
    multiple=True,
    type=click.Choice(DEVICES),
    help="May be repeated. Default: cpu, and a real or simulated GPU.",
)
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    metavar="N",
    help="Leave long loops after N optimizer steps.",
)
@click.option("--fix", is_flag=True, help="Write the fixes that repair the program or preserve its results.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="The time for each run.",
)
@click.option("--uncontained", is_flag=True, help="Let the runs change files and upload, as the program does alone.")
@click.option("--output-format", type=click.Choice(["full", "json"]), default="full", show_default=True)
@configuration_options
@program_options
def verify(
    devices: Sequence[str], fix: bool, timeout: float, uncontained: bool, output_format: str, **options: Any
) -> None:
    """Run a program before and after its fixes, on each device. The runs change no file and upload nothing.

    Options come before SCRIPT, and what follows it goes to the script.
    """
    try:
        with ending_trials_on_sigterm():
            configuration = pop_configuration(options)
            job = build_job(**options)
            real = real_devices(job, is_contained=not uncontained)
            chosen = _devices(devices or (["cpu", SIMULATED] if job.gpu else []), real)
            if job.gpus and "cuda" in chosen:
                real_devices(job, needed="cuda")
            candidates = find_candidates(job, Run(configuration))
            click.echo(_announcement(len(candidates.fixes), chosen), err=True)
            result = verification.verify(candidates, chosen, partial(Trials, job, candidates, timeout, not uncontained))
    except CannotContain as error:
        raise Failure(f"{error}; --uncontained runs the program anyway, with all its writes") from error
    except UsageError as error:
        raise Failure(error) from error
    try:
        if fix:
            result.write()
    except OSError as error:
        raise Failure(f"not all fixes were written: {error.strerror or error}") from error
    finally:
        click.echo(reports.as_json(result) if output_format == "json" else reports.table(result), nl=False)
    sys.exit(int(result.has_failed))


def _devices(wanted: Sequence[str], real: Sequence[str]) -> list[str]:
    if missing := [device for device in wanted if device not in (*real, SIMULATED)]:
        raise UsageError(f"this machine's torch has no {missing[0]} device")
    return list(dict.fromkeys(wanted)) or ["cpu", "cuda" if "cuda" in real else SIMULATED]


def _announcement(fixes: int, devices: Sequence[str]) -> str:
    runs = plural(len(devices) * (2 if fixes else 1), "run")
    more = ", and more only where they differ" if fixes else ""
    return f"torchlint: {plural(fixes, 'fix', 'es')} to try on {' and '.join(devices)}: {runs}{more}"

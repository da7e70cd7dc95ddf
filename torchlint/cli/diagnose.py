from __future__ import annotations

import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import BinaryIO

import click

from torchlint.cli.errors import Failure
from torchlint.cli.options import build_configuration, configuration_file_options
from torchlint.cli.output import Output, output_options
from torchlint.config.options import UsageError
from torchlint.diagnosis import diagnosing
from torchlint.diagnosis.checkpoints import Inspection, inspect_checkpoint
from torchlint.diagnosis.known_errors import recognize
from torchlint.diagnosis.pasted import Traceback, read_tracebacks
from torchlint.engine.runs import Run, absolute
from torchlint.engine.workers import Worker, WorkerError
from torchlint.reports.text import Texts, plural, printable, shown_path
from torchlint.source.decoding import decode_text
from torchlint.source.discovery import repository_root


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--checkpoint", metavar="DIR", help="Look for missing tensors and shards in this sharded checkpoint.")
@output_options
@configuration_file_options
def diagnose(
    file: BinaryIO,
    checkpoint: str | None,
    output_format: str,
    output_file: Path | None,
    config: tuple[str, ...],
    isolated: bool,
) -> None:
    """Find the cause of a traceback in this project. FILE holds the pasted text; the default is standard input."""
    if file.isatty():
        click.echo("Paste the traceback, then press Ctrl-D (on Windows, Ctrl-Z and Enter).", err=True)
    tracebacks = _tracebacks(decode_text(file.read()))
    name = getattr(file, "name", "<stdin>")
    try:
        configuration = build_configuration(config, isolated)
        inspection = inspect_checkpoint(Path(checkpoint)) if checkpoint else None
        files = Run(configuration).files([repository_root(Path.cwd())])
        configuration.check_selectors()
        request = diagnosing.Request(tracebacks, absolute(name), files, configuration, inspection)
        with closing(Worker()) as worker:
            diagnosis = worker.run(partial(diagnosing.diagnose, request))
    except (UsageError, WorkerError) as error:
        raise Failure(error) from error
    output = Output(output_format, output_file)
    output.findings(diagnosis.causes, Texts())
    for remark in _remarks(diagnosis, inspection):
        output.remark(printable(remark))
    sys.exit(1)


def _tracebacks(text: str) -> list[Traceback]:
    bare_message = Traceback((), "", text.strip())
    if found := read_tracebacks(text) or [bare_message] * bool(recognize(bare_message)):
        return found
    raise Failure(
        "found no traceback and no error in the input, which must be text in UTF-8, or in UTF-16 with a byte-order mark"
    )


def _remarks(diagnosis: diagnosing.Diagnosis, inspection: Inspection | None) -> list[str]:
    remarks = [f"Diagnosed {diagnosis.error}"] if diagnosis.known else []
    if not diagnosis.frames:
        remarks.append("No frame of the traceback is in this project.")
    elif not (frame := diagnosis.frames[-1]).is_exact:
        remarks.append(f"{shown_path(frame.path)} no longer has the line that failed; the nearest one stands for it.")
    if inspection:
        told = " ".join(cause.message for cause in diagnosis.causes)
        remarks += [f"In {inspection.folder}, {fault}." for fault in inspection.faults if fault not in told]
        if not inspection.faults:
            remarks.append(f"The shards in {inspection.folder} have the {plural(inspection.tensors, 'tensor')} listed.")
    return remarks

from __future__ import annotations

import io
import sys
from typing import Any

import click

from torchlint.cli.check import check
from torchlint.cli.errors import Failure
from torchlint.cli.rule import rule
from torchlint.cli.run import run
from torchlint.cli.verify import verify
from torchlint.version import __version__


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click ends quietly
            raise
        except OSError as error:  # the output can't be written
            sys.stdout = io.StringIO()
            raise Failure(error.strerror or error) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, "-V", "--version", prog_name="torchlint", message="%(prog)s %(version)s")
def main() -> None:
    """A linter for PyTorch code that follows values to the cause of an error."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # an excerpt may hold characters that the terminal lacks
            stream.reconfigure(errors="backslashreplace")


main.add_command(check)
main.add_command(rule)
main.add_command(run)
main.add_command(verify)

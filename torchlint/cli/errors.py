from __future__ import annotations

import click

from torchlint.reports.text import printable


class Failure(click.ClickException):
    """Wrong usage, bad configuration or a missing path: one line, and exit status 2."""

    exit_code = 2

    def __init__(self, cause: object) -> None:
        super().__init__(printable(str(cause)))

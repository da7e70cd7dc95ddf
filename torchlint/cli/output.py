"""The output options that `check`, `diagnose` and `run` share."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import click

from torchlint.cli.errors import Failure
from torchlint.findings import Finding
from torchlint.reports.text import Texts

F = TypeVar("F", bound=Callable[..., Any])

FORMATS = ("full", "concise", "json", "lsp", "sarif", "github", "github-summary", "gitlab")


def output_options(command: F) -> F:
    command = click.option(
        "-o", "--output-file", type=click.Path(dir_okay=False, path_type=Path), help="Write the findings to this file."
    )(command)
    return click.option("--output-format", type=click.Choice(FORMATS), default="full", show_default=True)(command)


@dataclass(frozen=True)
class Output:
    format: str
    file: Path | None
    has_stdout: bool = True

    def __post_init__(self) -> None:
        if self.file and self.file.suffix.lower() in (".py", ".ipynb"):  # a slip that would cost the file
            raise Failure(f"{self.file}: --output-file doesn't overwrite source files")

    @property
    def is_for_people(self) -> bool:
        return self.format in ("full", "concise")

    def findings(self, findings: Sequence[Finding], texts: Texts) -> None:
        report = import_module(f"torchlint.reports.{self.format.replace('-', '_')}")
        self.write(report.render(findings, texts))

    def write(self, text: str) -> None:
        if self.file is None:
            colour = False if os.environ.get("NO_COLOR") else True if os.environ.get("FORCE_COLOR") else None
            click.echo(text, nl=False, err=not self.has_stdout, color=colour)
            return
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.write_text(click.unstyle(text), encoding="utf-8")
        except OSError as error:
            raise Failure(f"{self.file}: {error.strerror}") from error

    def remark(self, text: str) -> None:
        """Text for people stays out of the way of output for programs."""
        click.echo(text, err=not (self.has_stdout and self.is_for_people))

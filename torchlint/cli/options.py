"""The options that choose files and rules, and the configuration that they make."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
import tomli

from torchlint.config.options import UsageError, read_options
from torchlint.config.settings import Configuration

F = TypeVar("F", bound=Callable[..., Any])

_LISTS = {
    "select": ("RULES", "Use only these rules: names, codes or prefixes, with commas between."),
    "extend-select": ("RULES", "Use these rules too."),
    "ignore": ("RULES", "Don't use these rules."),
    "exclude": ("PATTERNS", "Skip these files and folders, in place of the configured ones."),
    "extend-exclude": ("PATTERNS", "Skip these files and folders too."),
}


def configuration_file_options(command: F) -> F:
    command = click.option("--isolated", is_flag=True, help="Ignore all configuration files.")(command)
    return click.option(
        "--config", multiple=True, metavar="FILE|TOML", help="A configuration file, or an override: `KEY = VALUE`."
    )(command)


def configuration_options(command: F) -> F:
    command = configuration_file_options(command)
    for name, (metavar, text) in reversed(_LISTS.items()):
        command = click.option(f"--{name}", multiple=True, metavar=metavar, help=text)(command)
    return command


def build_configuration(config: Sequence[str], isolated: bool, **lists: Sequence[str]) -> Configuration:
    files = [Path(each) for each in config if "=" not in each or Path(each).is_file()]
    if len(files) > 1:
        raise UsageError("--config takes at most one file")
    tables = [(_inline(each), "--config") for each in config if Path(each) not in files]
    flags = {
        name.replace("_", "-"): [word.strip() for value in values for word in value.split(",") if word.strip()]
        for name, values in lists.items()
        if values
    }
    overrides = [read_options(table, Path.cwd(), origin) for table, origin in (*tables, (flags, ""))]
    return Configuration(overrides, files[0] if files else None, isolated)


def pop_configuration(options: dict[str, Any]) -> Configuration:
    """Takes those of `configuration_options` out of a command's options."""
    names = ("config", "isolated", *(name.replace("-", "_") for name in _LISTS))
    return build_configuration(**{name: options.pop(name) for name in names})


def _inline(text: str) -> dict[str, Any]:
    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise UsageError(f"--config: `{text}` is neither a file nor TOML ({error})") from error

"""The parsers of structured files, with one kind of error."""

from __future__ import annotations

import json
from typing import Any

import tomli

from torchlint.config.pins.entries import MalformedFile


def load_toml(text: str) -> Any:
    try:
        return tomli.loads(text)
    except (ValueError, RecursionError) as error:
        raise MalformedFile(f"it is not valid TOML ({error})") from error


def load_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise MalformedFile(f"it is not valid JSON ({error})") from error


def load_yaml(text: str) -> Any:
    """Every scalar stays a string, so that version 2.10 doesn't become 2.1."""
    import yaml

    try:
        return yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise MalformedFile("it is not valid YAML" + (f" (at line {mark.line + 1})" if mark else "")) from error

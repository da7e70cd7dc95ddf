from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from torchlint.cli.errors import Failure
from torchlint.cli.options import build_configuration, configuration_file_options
from torchlint.config.options import UsageError
from torchlint.reports.text import printable
from torchlint.rules.registry import RuleSet, UnknownRule, page, rules_with


@click.command(short_help="Explain a rule, or list the rules.")
@click.argument("name", required=False)
@configuration_file_options
def rule(name: str | None, config: Sequence[str], isolated: bool) -> None:
    """Print the page of the rule with this name or code. With no NAME, list the rules, those of plugins too."""
    try:
        # torchlint's own pages need no configuration, so a broken one is no obstacle.
        is_built_in = any((name or "").lower() in (each.code.lower(), each.name) for each in rules_with())
        rules = build_configuration(config, isolated or is_built_in).rules(Path.cwd() / "*")
        click.echo(_listing(rules) if name is None else page(rules.find(name)), nl=False)
    except (UsageError, UnknownRule) as error:
        raise Failure(error) from error


def _listing(rules: RuleSet) -> str:
    codes, names = max(len(each.code) for each in rules), max(len(each.name) for each in rules)
    return "".join(printable(f"{each.code:<{codes}}  {each.name:<{names}}  {each.summary}") + "\n" for each in rules)

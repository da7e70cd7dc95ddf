from __future__ import annotations

import click

from torchlint.cli.errors import Failure
from torchlint.rules.registry import UnknownRule, all_rules, find_rule, page


@click.command()
@click.argument("name", required=False)
def rule(name: str | None) -> None:
    """Print a rule's page, by its name or code, or list the rules."""
    if name is None:
        width = max(len(each.name) for each in all_rules())
        for each in all_rules():
            click.echo(f"{each.code}  {each.name:<{width}}  {each.summary}")
        return
    try:
        click.echo(page(find_rule(name)), nl=False)
    except UnknownRule as error:
        raise Failure(error) from error

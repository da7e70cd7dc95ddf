from __future__ import annotations

import click


@click.command()
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some clients add it
def server() -> None:
    """Run the language server, on standard input and output."""
    from torchlint.server.features import serve  # `--help` imports every command, and pygls is slow to load

    serve()

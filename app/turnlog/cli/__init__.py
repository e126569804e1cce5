"""The `turnlog` command."""

import sys

import typer

from turnlog.cli import server
from turnlog.errors import StartupError

app = typer.Typer(
    help="An append-only log for the conversations of LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(server.commands)


def main() -> None:
    try:
        app()
    except StartupError as error:
        sys.exit(f"turnlog: {error}")

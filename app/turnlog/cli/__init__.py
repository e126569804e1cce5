"""The `turnlog` command."""

import io
import sys

import typer

from turnlog.cli import server, sessions, transfer
from turnlog.cli.output import Failure, one_line
from turnlog.errors import StartupError

app = typer.Typer(
    help="An append-only log for the conversations of LLM agents.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (server, transfer, sessions):
    app.add_typer(module.commands)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console may lack a script
    try:
        app()
    except StartupError as error:
        sys.exit(f"turnlog: {error}")
    except Failure as error:
        sys.exit(f"turnlog: {one_line(str(error))}")

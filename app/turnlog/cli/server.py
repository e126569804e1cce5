"""The commands that run on the server's side.

They import the service only when they run, so that the other commands start quickly.
"""

import asyncio
import json
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.errors import StartupError

if TYPE_CHECKING:
    from turnlog.settings import Settings

commands = typer.Typer()

log = logging.getLogger(__name__)


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="How many processes serve.")] = 1,
) -> None:
    """Migrate the database, then serve the API and the inspector."""
    from turnlog.cli import processes
    from turnlog.logs import configure_logging
    from turnlog.settings import load_settings
    from turnlog.store.migrate import migrate

    configure_logging()
    settings = load_settings()
    if not settings.grants():
        _check_keyless(settings, host)
    # uvicorn raises the signal again once it has stopped, and the database has to stop after it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with processes.reserve(host, port) as listener, _database(settings) as settings:
        if applied := asyncio.run(migrate(settings)):
            log.info("migrated", extra={"migrations": applied})
        processes.run(listener, workers, settings)


def _check_keyless(settings: "Settings", host: str) -> None:
    from turnlog.settings import is_loopback

    if not (is_loopback(host) or settings.allow_anonymous):
        raise StartupError(
            f"Anyone who reaches {host} could read every conversation. Set TURNLOG_API_KEYS, or "
            "TURNLOG_ALLOW_ANONYMOUS=true if the network is trusted."
        )
    if os.environ.get("TURNLOG_API_KEY"):
        log.warning("Serving without keys: TURNLOG_API_KEY is a client's. Set TURNLOG_API_KEYS.")


@commands.command("migrate")
def migrate_command() -> None:
    """Bring the database to this version's schema."""
    from turnlog.settings import load_settings
    from turnlog.store.migrate import migrate

    with _database(load_settings()) as settings:
        applied = asyncio.run(migrate(settings))
    numbers = ", ".join(map(str, applied))
    print(f"Applied migration {numbers}." if applied else "The database is up to date.")


@commands.command()
def openapi() -> None:
    """Print the OpenAPI document."""
    from turnlog.api.openapi import openapi_document

    print(json.dumps(openapi_document(), indent=2))


@contextmanager
def _database(settings: "Settings") -> Iterator["Settings"]:
    """Settings that name a running database."""
    if settings.database_url is not None:
        yield settings
        return
    if not settings.embedded:
        raise StartupError("Set TURNLOG_DATABASE_URL: the embedded database is turned off here.")
    from turnlog.embedded import embedded_postgres

    with embedded_postgres(settings.data_dir, settings.postgres_bin) as url:
        os.environ["TURNLOG_DATABASE_URL"] = url  # for the workers
        yield settings.model_copy(update={"database_url": url})

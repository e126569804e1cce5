"""The commands that run on the server's side.

They import the service only when they run, so that the other commands start quickly.
"""

import asyncio
import gc
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.errors import StartupError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from turnlog.settings import Settings

commands = typer.Typer()

_SHUTDOWN_SECONDS = 25
_KEEP_ALIVE_SECONDS = 75  # longer than clients and balancers keep a connection, so they close first


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="How many processes serve.")] = 1,
) -> None:
    """Migrate the database, then serve the API, /docs and the inspector."""
    import uvicorn

    from turnlog.api.access import is_loopback
    from turnlog.logs import LOG_CONFIG
    from turnlog.metrics import MULTIPROCESS_DIR
    from turnlog.settings import load_settings
    from turnlog.store.migrate import migrate

    settings = load_settings()
    if not (is_loopback(host) or settings.grants() or settings.allow_anonymous):
        raise StartupError(
            f"Anyone who reaches {host} could read every conversation. Set TURNLOG_API_KEYS, or "
            "TURNLOG_ALLOW_ANONYMOUS=true if the network is trusted."
        )
    # uvicorn raises the signal again once it has stopped, and the database has to stop after it.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        asyncio.run(migrate(stack.enter_context(_database(settings))))
        if workers > 1:
            os.environ[MULTIPROCESS_DIR] = stack.enter_context(TemporaryDirectory())
        uvicorn.run(
            f"{__name__}:{worker.__name__}",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            log_config=LOG_CONFIG,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            lifespan="on",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )


def worker() -> "ASGIApp":
    from turnlog.api.app import create_app
    from turnlog.settings import load_settings

    app = create_app(load_settings())
    sys.setswitchinterval(0.0002)  # a thread at work on a large request gives way quickly
    gc.freeze()  # what has been imported is never garbage
    return app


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

"""Brings a database to this version's schema, once, however many processes start together."""

import logging
from importlib.resources import files
from typing import TYPE_CHECKING

import asyncpg

from turnlog.errors import StartupError
from turnlog.settings import Settings
from turnlog.store.database import LONG_TIMEOUT_SECONDS, connection_options
from turnlog.store.statements import sql

if TYPE_CHECKING:
    from turnlog.store.pool import Connection

OLDEST_POSTGRES = 14
_FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

log = logging.getLogger(__name__)


def _migrations() -> dict[int, str]:
    found = [f for f in (files(__package__) / "migrations").iterdir() if f.name.endswith(".sql")]
    return {int(file.name.partition("_")[0]): file.read_text("utf-8") for file in found}


async def migrate(settings: Settings) -> list[int]:
    """The numbers of the migrations that this call applied."""
    options = connection_options(settings)
    options["command_timeout"] = LONG_TIMEOUT_SECONDS
    try:
        connection = await asyncpg.connect(**options)
    except (ValueError, OverflowError):  # the text may quote a part of the password
        raise StartupError(
            "TURNLOG_DATABASE_URL must be like postgresql://user:password@host:5432/name, with "
            "special characters percent-encoded and a valid `sslmode`, if any."
        ) from None
    except _FAILURES as error:
        raise StartupError(f"Cannot connect to TURNLOG_DATABASE_URL: {_reason(error)}") from None
    try:
        # At a stricter level, a process that waited for the lock would not see the winner's work.
        async with connection.transaction(isolation="read_committed"):
            for name, value, wanted in await connection.fetch(sql("unsafe_settings")):
                log.warning("PostgreSQL's %s is %s. Set it to %s.", name, value, wanted)
            return await _apply(connection)
    except _FAILURES as error:
        raise StartupError(f"Cannot set up the schema `turnlog`: {_reason(error)}") from None
    finally:
        connection.terminate()


def _reason(error: Exception) -> str:
    return str(error) or "it did not answer in time"


async def _apply(connection: "Connection") -> list[int]:
    await connection.execute(sql("lock_schema"))
    ((major, encoding, has_schema, has_migrations),) = await connection.fetch(
        sql("describe_server")
    )
    if major < OLDEST_POSTGRES:
        raise StartupError(f"turnlog needs PostgreSQL {OLDEST_POSTGRES} or newer, not {major}.")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StartupError(f"The database's encoding is {encoding}. Create one with UTF8.")
    if not has_schema:
        await connection.execute(sql("create_schema"))
    if not has_migrations:
        await connection.execute(sql("create_migrations"))
    migrations = _migrations()
    last = await connection.fetchval(sql("last_migration"))
    if last > max(migrations):
        raise StartupError(
            f"A newer turnlog has written this database: its schema is at migration {last}, and "
            f"this version knows {max(migrations)}. Upgrade turnlog."
        )
    pending = sorted(number for number in migrations if number > last)
    for number in pending:
        await connection.execute(migrations[number])
        await connection.execute(sql("record_migration"), number)
    return pending

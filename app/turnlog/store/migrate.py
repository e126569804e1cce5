"""Brings a database to this version's schema, once, however many processes start together."""

from importlib.resources import files
from typing import TYPE_CHECKING

import asyncpg

from turnlog.errors import StartupError
from turnlog.settings import Settings
from turnlog.store.database import connection_options
from turnlog.store.statements import sql

if TYPE_CHECKING:
    from turnlog.store.database import Connection

OLDEST_POSTGRES = 14


def _migrations() -> dict[int, str]:
    found = (files(__package__) / "migrations").iterdir()
    return {int(file.name.partition("_")[0]): file.read_text("utf-8") for file in found}


async def migrate(settings: Settings) -> list[int]:
    """The numbers of the migrations that this call applied."""
    try:
        connection = await asyncpg.connect(**connection_options(settings))
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        reason = str(error) or "it did not answer in time"
        raise StartupError(f"Cannot connect to TURNLOG_DATABASE_URL: {reason}") from None
    try:
        async with connection.transaction():
            return await _apply(connection)
    except asyncpg.PostgresError as error:
        raise StartupError(f"Cannot set up the schema `turnlog`: {error}") from None
    finally:
        await connection.close()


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

"""Runs statements on PostgreSQL. Whatever goes wrong with a connection becomes `Unavailable`."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, Protocol

import asyncpg
from asyncpg import Record

from turnlog.errors import Unavailable
from turnlog.settings import Settings
from turnlog.store.group_commit import GroupCommit
from turnlog.store.pool import Pool
from turnlog.store.statements import sql

if TYPE_CHECKING:
    from turnlog.store.pool import Connection

CONNECT_TIMEOUT_SECONDS = 3
LONG_TIMEOUT_SECONDS = 3_600  # for statements that work through a whole log

_BEGIN, _COMMIT, _ROLLBACK = sql("begin"), sql("commit"), sql("rollback")
_UNPREPARED = (asyncpg.DuplicatePreparedStatementError, asyncpg.InvalidSQLStatementNameError)
_OUTAGES = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
    *_UNPREPARED,
)
_IN_DOUBT = (
    "A write may or may not have happened: send it again with the same event ids or "
    "Idempotency-Key."
)

log = logging.getLogger(__name__)


class Executor(Protocol):
    async def fetch(self, query: str, *args: Any, timeout: float | None = None) -> list[Record]: ...

    async def write_small(self, query: str, args: Sequence[Any]) -> list[Record]:
        """Like `fetch`, for a statement that may share its commit: see `GroupCommit`."""

    def transaction(self) -> AbstractAsyncContextManager["Executor"]: ...


class Transaction:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection

    async def fetch(self, query: str, *args: Any, timeout: float | None = None) -> list[Record]:
        return await self._connection.fetch(query, *args, timeout=timeout)

    async def write_small(self, query: str, args: Sequence[Any]) -> list[Record]:
        return await self.fetch(query, *args, None)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator["Transaction"]:
        yield self


class Database:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = Pool(self._connect, settings.database_pool_size, settings.max_waiting_requests)
        self._groups: dict[str, GroupCommit] = {}

    def usage(self) -> dict[str, int]:
        usage = self._pool.usage()
        usage["waiting"] += sum(group.waiting for group in self._groups.values())
        return usage

    async def close(self) -> None:
        self._pool.drop_idle()

    async def ping(self) -> None:
        await self.fetch(sql("ping"), timeout=CONNECT_TIMEOUT_SECONDS)

    async def fetch(self, query: str, *args: Any, timeout: float | None = None) -> list[Record]:
        return await self._run(lambda connection: connection.fetch(query, *args, timeout=timeout))

    async def write_small(self, query: str, args: Sequence[Any]) -> list[Record]:
        if query not in self._groups:
            self._groups[query] = GroupCommit(
                lambda group: self._run(lambda connection: connection.fetchmany(query, group)),
                self._settings.max_waiting_requests,
            )
        rows = await self._groups[query].fetch(args)
        return await self.fetch(query, *args, None) if rows is None else rows

    async def _run(self, send: Callable[["Connection"], Awaitable[list[Record]]]) -> list[Record]:
        connection = await self._pool.acquire()
        try:
            rows = await send(connection)
        except BaseException as error:
            self._give_up(connection, error)
            raise
        self._pool.release(connection)
        return rows

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        connection = await self._pool.acquire()
        try:
            await connection.execute(_BEGIN)
            try:
                yield Transaction(connection)
            except Exception as error:
                if not _is_outage(error):  # else the rollback would wait for the same silence
                    await connection.execute(_ROLLBACK)
                raise
            await connection.execute(_COMMIT)
        except BaseException as error:
            self._give_up(connection, error)
            raise
        self._pool.release(connection)

    def _give_up(self, connection: "Connection", error: BaseException) -> None:
        """Raises `Unavailable` in place of an outage."""
        if isinstance(error, Exception) and not _is_outage(error):
            return self._pool.release(connection)
        self._pool.discard(connection)
        if isinstance(error, Exception):
            self._pool.drop_idle()  # after a failover, each would fail another caller
            raise _unavailable(error) from error
        return None

    async def _connect(self) -> "Connection":
        timeout = self._settings.database_timeout_seconds
        try:
            connection: Connection = await asyncpg.connect(
                **connection_options(self._settings), command_timeout=timeout
            )
            try:
                await _fix_plans(connection)
            except BaseException:
                connection.terminate()
                raise
        except (*_OUTAGES, asyncpg.PostgresError) as error:
            log.warning("cannot connect to the database", extra={"error": type(error).__name__})
            raise Unavailable("The database cannot be reached. Try again shortly.") from error
        return connection


def connection_options(settings: Settings) -> dict[str, Any]:
    return {
        "dsn": settings.database_url,
        "timeout": CONNECT_TIMEOUT_SECONDS,
        "statement_cache_size": 256 if settings.database_prepared_statements else 0,
        "max_cached_statement_lifetime": 0,
        "server_settings": {"application_name": "turnlog"},
    }


async def _fix_plans(connection: "Connection") -> None:
    # A pooler makes up the process id. Settings made through one would reach its other clients.
    pid = await connection.fetchval(sql("backend_pid"), timeout=CONNECT_TIMEOUT_SECONDS)
    if pid == connection.get_server_pid():
        await connection.execute(sql("fix_plans"), timeout=CONNECT_TIMEOUT_SECONDS)


def _is_outage(error: Exception) -> bool:
    """The driver's ValueErrors are bad arguments, which no retry would cure."""
    return isinstance(error, _OUTAGES) and not isinstance(error, ValueError)


def _unavailable(error: Exception) -> Unavailable:
    log.warning("database unavailable", extra={"error": type(error).__name__})
    if isinstance(error, _UNPREPARED):
        log.error(
            "a pooler lost a prepared statement: set TURNLOG_DATABASE_PREPARED_STATEMENTS=false"
        )
    if isinstance(error, TimeoutError):
        return Unavailable(f"The database took too long. {_IN_DOUBT}")
    return Unavailable(f"The database did not answer. {_IN_DOUBT}")

"""Connections to PostgreSQL. Whatever goes wrong with one becomes `Unavailable`."""

import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, Protocol

import asyncpg
from asyncpg import Record

from turnlog.errors import Unavailable
from turnlog.settings import Settings
from turnlog.store.statements import sql

if TYPE_CHECKING:
    Connection = asyncpg.Connection[Record] | asyncpg.pool.PoolConnectionProxy[Record]

CONNECT_TIMEOUT_SECONDS = 3
LONG_TIMEOUT_SECONDS = 3_600  # for statements that work through a whole log

_OUTAGES = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.TransactionRollbackError,
)

log = logging.getLogger(__name__)


class StatementTimeout(Unavailable):
    pass


class Executor(Protocol):
    async def fetch(self, query: str, *args: Any, timeout: float | None = None) -> list[Record]: ...

    def transaction(self) -> AbstractAsyncContextManager["Executor"]: ...


class Transaction:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection

    async def fetch(self, query: str, *args: Any, timeout: float | None = None) -> list[Record]:
        return await self._connection.fetch(query, *args, timeout=timeout)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator["Transaction"]:
        yield self


class Database:
    def __init__(self, settings: Settings) -> None:
        self._max_waiting = settings.max_waiting_requests
        self._waiting = 0
        self._pool = asyncpg.create_pool(
            min_size=0,
            max_size=settings.database_pool_size,
            max_queries=2**62,
            max_inactive_connection_lifetime=0,
            init=_prepare_connection,
            reset=_keep_state,
            command_timeout=settings.database_timeout_seconds,
            **connection_options(settings),
        )

    async def open(self) -> None:
        await self._pool

    async def close(self) -> None:
        self._pool.terminate()

    def usage(self) -> dict[str, int]:
        idle = self._pool.get_idle_size()
        return {"busy": self._pool.get_size() - idle, "idle": idle, "waiting": self._waiting}

    async def ping(self) -> None:
        await self.fetch(sql("ping"), timeout=CONNECT_TIMEOUT_SECONDS)

    async def fetch(self, query: str, *args: Any, timeout: float | None = None) -> list[Record]:
        async with self._connection() as connection:
            return await connection.fetch(query, *args, timeout=timeout)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self._connection() as connection, connection.transaction():
            yield Transaction(connection)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator["Connection"]:
        if self._waiting >= self._max_waiting:
            raise Unavailable("The service is overloaded. Try again shortly.")
        try:
            self._waiting += 1
            try:
                connection = await self._pool.acquire(timeout=CONNECT_TIMEOUT_SECONDS)
            finally:
                self._waiting -= 1
            try:
                yield connection
            except TimeoutError:
                raise StatementTimeout("The database took too long. Try again shortly.") from None
            finally:
                await self._pool.release(connection, timeout=CONNECT_TIMEOUT_SECONDS)
        except _OUTAGES as error:
            log.warning("database unavailable", extra={"error": type(error).__name__})
            raise Unavailable(
                "The database did not answer. A write may or may not have happened: send it "
                "again with the same event ids or Idempotency-Key."
            ) from error


def connection_options(settings: Settings) -> dict[str, Any]:
    return {
        "dsn": settings.database_url,
        "timeout": CONNECT_TIMEOUT_SECONDS,
        "statement_cache_size": 256 if settings.database_prepared_statements else 0,
        "max_cached_statement_lifetime": 0,
        "server_settings": {"application_name": "turnlog"},
    }


async def _prepare_connection(connection: "Connection") -> None:
    # A pooler makes up the process id. Settings made through one would reach its other clients.
    if await connection.fetchval(sql("backend_pid")) == connection.get_server_pid():
        await connection.execute(sql("fix_plans"))


async def _keep_state(connection: "Connection") -> None:
    """No statement leaves state behind, so a connection needs no reset query."""

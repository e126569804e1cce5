"""Runs statements that may hold a caller's pattern, which can take any time to match."""

import asyncio
from math import ceil
from typing import Any

import asyncpg
from asyncpg import Record

from turnlog.domain.criteria import Criteria
from turnlog.errors import InvalidRequest, Unavailable
from turnlog.store.database import LONG_TIMEOUT_SECONDS, Executor
from turnlog.store.statements import sql

# A pattern can keep a core and a connection busy until its timeout, so only these few run at once.
_SLOTS = asyncio.Semaphore(2)
_SLOT_WAIT_SECONDS = 3
_SILENCE_SECONDS = 10  # past the timeout: the database is then at fault, and not the pattern
_LIMIT_TIME = sql("limit_time")


async def fetch_matches(
    db: Executor, query: str, values: list[Any], criteria: Criteria | None, timeout: float | None
) -> list[Record]:
    """`timeout` applies only to a pattern."""
    if criteria is None or not criteria.pattern:
        return await db.fetch(query, *values)
    try:
        async with asyncio.timeout(_SLOT_WAIT_SECONDS):
            await _SLOTS.acquire()
    except TimeoutError:
        raise Unavailable("Too many searches by pattern are running. Try again shortly.") from None
    try:
        seconds = min(timeout or LONG_TIMEOUT_SECONDS, LONG_TIMEOUT_SECONDS)
        return await _fetch_within(db, query, values, seconds)
    finally:
        _SLOTS.release()


async def _fetch_within(
    db: Executor, query: str, values: list[Any], seconds: float
) -> list[Record]:
    """The database keeps the time. A timeout of the driver's would be taken for an outage."""
    async with db.transaction() as transaction:
        await transaction.fetch(_LIMIT_TIME, f"{ceil(seconds * 1_000)}ms")
        try:
            return await transaction.fetch(query, *values, timeout=seconds + _SILENCE_SECONDS)
        except asyncpg.InvalidRegularExpressionError as error:
            raise InvalidRequest(f"pattern: {error.args[0]}.") from None
        except asyncpg.QueryCanceledError:
            raise InvalidRequest(
                "pattern: the search took too long (TURNLOG_SEARCH_TIMEOUT_SECONDS). Simplify the "
                "pattern, or narrow the search with a keyword."
            ) from None

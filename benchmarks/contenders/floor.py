"""The least that a durable, ordered log can cost from Python: one statement a call, no rules."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import asyncpg
import msgspec

from benchmarks.contenders import NEWEST, POOL
from benchmarks.prose import Message

_SCHEMA = """
CREATE TABLE heads (session text PRIMARY KEY, version bigint NOT NULL) WITH (fillfactor = 70);
CREATE TABLE log (session text, seq bigint, body bytea NOT NULL, PRIMARY KEY (session, seq));
"""
_APPEND = """
WITH head AS (UPDATE heads SET version = version + 1 WHERE session = $1 RETURNING version)
INSERT INTO log SELECT $1, version, $2 FROM head
"""
_NEWEST = "SELECT body FROM log WHERE session = $1 ORDER BY seq DESC LIMIT $2"


class Floor:
    def __init__(self, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        self._pool = pool

    async def seed(self, session: str, messages: Sequence[Message]) -> None:
        rows = [(session, seq, msgspec.json.encode(m)) for seq, m in enumerate(messages, 1)]
        await self._pool.execute("INSERT INTO heads VALUES ($1, $2)", session, len(rows))
        await self._pool.copy_records_to_table("log", records=rows)

    async def append(self, session: str, message: Message) -> None:
        await self._pool.execute(_APPEND, session, msgspec.json.encode(message))

    async def newest(self, session: str) -> list[asyncpg.Record]:
        return await self._pool.fetch(_NEWEST, session, NEWEST)

    async def turn(self, session: str, question: Message, reply: Message) -> list[asyncpg.Record]:
        await self.append(session, question)
        rows = await self.newest(session)
        await self.append(session, reply)
        return rows

    def texts(self, answer: list[asyncpg.Record]) -> list[str]:
        return [json.loads(body)["content"] for (body,) in reversed(answer)]


async def _no_reset(_: object) -> None:
    """Spares the query that asyncpg sends when a connection returns to its pool."""


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Floor]:
    async with asyncpg.create_pool(url, min_size=POOL, max_size=POOL, reset=_no_reset) as pool:
        await pool.execute(_SCHEMA)
        yield Floor(pool)

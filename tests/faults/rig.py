"""Two replicas, each behind a proxy to one PostgreSQL, and the ways to hurt them."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from random import Random

from tests.support.api import Api, eventually
from tests.support.postgres import Postgres, private_postgres
from tests.support.proxy import Proxy
from tests.support.scripted_llm import DEFAULT_TEXT, Hang, ScriptedLLM
from tests.support.service import Service

APPEND_MARKER = b"written by client"  # in every message, so that a proxy knows an append
_ONE_ROW_COMMITTED = b"SELECT 1\0Z\0\0\0\x05I"  # the command's tag, then "ready, and idle"
_PATIENCE_SECONDS = 120


@dataclass
class Replica:
    service: Service
    proxy: Proxy
    api: Api

    async def is_ready(self) -> bool:
        return (await self.api.get("/readyz")).is_success


@dataclass
class Rig:
    postgres: Postgres
    database_url: str
    llm: ScriptedLLM
    replicas: list[Replica]

    async def recovery(self) -> None:
        for replica in self.replicas:
            await eventually(replica.is_ready, _PATIENCE_SECONDS)


@asynccontextmanager
async def running_rig() -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        postgres = stack.enter_context(private_postgres())
        llm = stack.enter_context(ScriptedLLM())
        rig = Rig(postgres, postgres.new_database(), llm, [])
        for _ in range(2):
            proxy = await stack.enter_async_context(Proxy(rig.database_url))
            service = Service(
                database_url=proxy.url, llm_url=llm.url, llm_model="any", llm_timeout_seconds=1
            )
            service.launch()
            stack.push_async_callback(asyncio.to_thread, service.__exit__)
            api = await stack.enter_async_context(Api(service.url))
            rig.replicas.append(Replica(service, proxy, api))
        for replica in rig.replicas:
            await asyncio.to_thread(replica.service.wait_until_ready)
        yield rig


async def kill_replica(rig: Rig, random: Random) -> None:
    service = random.choice(rig.replicas).service
    service.process.kill()
    await asyncio.to_thread(service.process.wait)
    await asyncio.to_thread(service.start)


async def kill_postgres(rig: Rig, random: Random) -> None:
    rig.postgres.signal(signal.SIGKILL)


async def lose_answer_to_append(rig: Rig, random: Random) -> None:
    """Of one that was committed. A refused one would leave nothing to replay."""
    await _cut(rig, random, APPEND_MARKER, after_answer=True, answer=_ONE_ROW_COMMITTED)


async def cut_during_append(rig: Rig, random: Random) -> None:
    await _cut(rig, random, APPEND_MARKER, after_answer=False)


async def cut_during_commit(rig: Rig, random: Random) -> None:
    """Of a transaction of several statements: a compaction or a rewind."""
    await _cut(rig, random, b"COMMIT", after_answer=random.random() < 0.5)


async def _cut(rig: Rig, random: Random, marker: bytes, **when) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        await random.choice(rig.replicas).proxy.cut_at(marker, **when)


async def hang_llm(rig: Rig, random: Random) -> None:
    """Until a call to it has timed out."""
    rig.llm.requests.clear()
    rig.llm.default = Hang(drip=random.random() < 0.5)

    async def was_called():
        return rig.llm.requests

    await eventually(was_called, _PATIENCE_SECONDS)
    await asyncio.sleep(1.2)
    rig.llm.default = DEFAULT_TEXT


FAULTS = (
    kill_replica,
    kill_postgres,
    lose_answer_to_append,
    cut_during_append,
    cut_during_commit,
    hang_llm,
)

"""What every part is given: the options, a PostgreSQL, and a way to start turnlog on it."""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import asyncpg
import httpx

from benchmarks.load import KEY, Http, encode
from benchmarks.report import Report
from benchmarks.timing import Name, Operation, Sampler, Samples, check, interleave, milliseconds
from tests.support.postgres import Postgres, query
from tests.support.service import TURNLOG, Service, environment

TENANT = "bench"


@dataclass(frozen=True)
class Database:
    url: str
    connection: "asyncpg.Connection[asyncpg.Record]"

    async def settle(self) -> None:
        """Gives the planner statistics, and leaves no upkeep to fall into a measurement."""
        await self.connection.execute("VACUUM ANALYZE")
        await self.connection.execute("CHECKPOINT")


@dataclass(frozen=True)
class Turnlog:
    service: Service
    http: Http
    database: Database

    async def fork(self, session: str) -> str:
        """A copy to use up, so that every call finds the same log."""
        return str((await self.http.json("POST", f"/v1/sessions/{session}/forks", {}))["id"])

    async def delete(self, session: str) -> None:
        await self.http.json("DELETE", f"/v1/sessions/{session}")

    async def expire(self, session: str) -> None:
        await self.database.connection.execute(
            "UPDATE turnlog.sessions SET expires_at = now() WHERE id = $1", session
        )

    async def export(self, session: str, file: Path) -> None:
        with file.open("wb") as lines:
            await self.http.send(encode("GET", f"/v1/sessions/{session}/export"), lines.write)

    async def restore(self, file: Path) -> None:
        """With httpx, which streams the upload. Without TLS there are no certificates to load."""
        url = f"{self.service.url}/v1/imports"
        headers = {"authorization": f"Bearer {KEY}", "content-type": "application/x-ndjson"}
        post = partial(httpx.post, url, headers=headers, timeout=None, verify=False)
        with file.open("rb") as lines:
            (await asyncio.to_thread(post, content=lines)).raise_for_status()

    async def command(self, *arguments: str | Path) -> str:
        """Runs the CLI against this service, and gives what it prints."""
        env = environment(url=self.service.url, api_key=KEY, database_url=self.database.url)
        run = partial(subprocess.run, env=env, capture_output=True, text=True)
        done = await asyncio.to_thread(run, [TURNLOG, *arguments])
        check(done.returncode == 0, f"`turnlog {arguments[0]}` succeeds: {done.stderr}")
        return done.stdout


@dataclass(frozen=True)
class Bench:
    postgres: Postgres
    quick: bool
    runs: int
    seconds: float
    peers: list[str]
    chart: Path | None
    report: Report = field(default_factory=Report)

    def size(self, full: int, *, quick: int) -> int:
        return quick if self.quick else full

    @asynccontextmanager
    async def database(self) -> AsyncIterator[Database]:
        url = self.postgres.new_database()
        connection = await asyncpg.connect(url)
        name = await connection.fetchval("SELECT current_database()")
        try:
            yield Database(url, connection)
        finally:
            connection.terminate()
            query(self.postgres.url, f"DROP DATABASE {name} WITH (FORCE)")

    @asynccontextmanager
    async def turnlog(self, **settings: Any) -> AsyncIterator[Turnlog]:
        """With its defaults and an API key, on an empty database."""
        async with self.database() as database:
            with (
                Service(
                    database_url=database.url, api_keys=f"{TENANT}:{KEY}", **settings
                ) as service,
                Http(service.url) as http,
            ):
                yield Turnlog(service, http, database)

    async def compare(
        self, operations: Mapping[Name, Operation], calls: int
    ) -> dict[Name, Samples]:
        """Each run's p50 in milliseconds."""
        clocks = {name: partial(milliseconds, operation) for name, operation in operations.items()}
        return await self.alternate(clocks, calls)

    async def alternate(self, clocks: Mapping[Name, Sampler], calls: int) -> dict[Name, Samples]:
        """Each run's median, with the clocks taking turns call by call."""
        calls = self.size(calls, quick=min(calls, 3))
        await interleave(clocks, calls // 5 + 1)  # warms up
        runs = [await interleave(clocks, calls) for _ in range(self.runs)]
        return {name: [median(run[name]) for run in runs] for name in clocks}

"""What every part is given: the options, a PostgreSQL, and a way to start turnlog on it."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import asyncpg

from benchmarks.load import KEY, Http
from benchmarks.report import Report
from benchmarks.timing import Name, Operation, Samples, interleave, milliseconds
from tests.support.postgres import Postgres, query
from tests.support.service import Service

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
        """Each run's p50 in milliseconds. The operations alternate call by call."""
        clocks = {name: partial(milliseconds, operation) for name, operation in operations.items()}
        calls = self.size(calls, quick=min(calls, 3))
        await interleave(clocks, calls // 5 + 1)  # warms up
        runs = [await interleave(clocks, calls) for _ in range(self.runs)]
        return {name: [median(run[name]) for run in runs] for name in operations}

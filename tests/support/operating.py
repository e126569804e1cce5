"""What an operator looks at, and a way to keep a request in flight."""

import json
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
from prometheus_client.parser import text_string_to_metric_families

from tests.support.api import Api, eventually
from tests.support.service import TURNLOG, Service, environment


async def metric(api: Api, name: str, **labels: str) -> float:
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families((await api.get("/metrics")).text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


async def metric_reaches(api: Api, value: float, name: str, **labels: str) -> None:
    async def is_there():
        return await metric(api, name, **labels) == value

    await eventually(is_there)


def records(service: Service, message: str | None = None) -> list[dict]:
    """The log's lines, every one of which must be JSON."""
    lines = [json.loads(line) for line in service.log().split("\n")[:-1]]
    return [line for line in lines if message in (None, line["message"])]


def turnlog(*arguments: str, **settings) -> subprocess.CompletedProcess:
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(
            [TURNLOG, *arguments],
            env=environment(**settings),
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=100,
        )


def refusal(*arguments: str, **settings) -> str:
    """The one line with which a command refuses to run."""
    result = turnlog(*arguments, **settings)
    assert result.returncode == 1, result.stderr
    (line,) = result.stderr.splitlines()
    assert line.startswith("turnlog: ")
    return line


@asynccontextmanager
async def locked(database_url: str, session_id: str) -> AsyncIterator[None]:
    """Writes to this session wait in the database until the block ends."""
    connection = await asyncpg.connect(database_url, statement_cache_size=0)
    try:
        async with connection.transaction():
            await connection.execute(
                "SELECT FROM turnlog.sessions WHERE id = $1 FOR UPDATE", session_id
            )
            yield
    finally:
        await connection.close()

"""A real PostgreSQL for tests and benchmarks."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import asyncpg

from turnlog.embedded import embedded_postgres


class Postgres:
    """`url` is that of a role that may create databases."""

    def __init__(self, url: str):
        self.url = url

    def new_database(self, options: str = "") -> str:
        """The URL of an empty database."""
        name = f"test_{uuid4().hex}"
        query(self.url, f"CREATE DATABASE {name} {options}")
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}/{name}?{parts.query}".removesuffix("?")


def query(url: str, sql: str, *args) -> list:
    """Runs one statement, whether or not the caller is in an event loop."""

    async def run():
        connection = await asyncpg.connect(url)
        try:
            return await connection.fetch(sql, *args)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


@contextmanager
def running_postgres() -> Iterator[Postgres]:
    """The server that TEST_DATABASE_URL names, or else an embedded one in a temporary folder."""
    if url := os.environ.get("TEST_DATABASE_URL"):
        yield Postgres(url)
        return
    programs = os.environ.get("TURNLOG_POSTGRES_BIN")
    with tempfile.TemporaryDirectory(prefix="turnlog-") as folder:
        Path(folder).chmod(0o755)  # as root, PostgreSQL runs as another user
        with embedded_postgres(Path(folder, "data"), Path(programs) if programs else None) as url:
            yield Postgres(url)

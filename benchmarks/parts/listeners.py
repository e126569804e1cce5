"""Appends on a worker that also streams a thousand other sessions."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from benchmarks import prose, seed
from benchmarks.bench import Bench, Turnlog
from benchmarks.contenders import CLIENTS
from benchmarks.contenders.turnlog_http import TurnlogHttp
from benchmarks.load import Http, encode
from benchmarks.report import Target, ratios
from benchmarks.timing import Operation, check, p50, per_second

_PATIENCE_SECONDS = 60


async def run(bench: Bench) -> None:
    watched = [f"watched-{index}" for index in range(bench.size(1_000, quick=20))]
    written = [f"written-{index}" for index in range(CLIENTS)]
    async with bench.turnlog() as turnlog:
        for session in watched + written:
            await seed.conversation(turnlog, session, 1)
        await turnlog.database.settle()
        api = TurnlogHttp(turnlog.http)
        appends: list[Operation] = [partial(api.append, s, prose.message(0)) for s in written]

        async def measure(sessions: list[str]) -> tuple[float, float]:
            async with _listening(turnlog, sessions):
                await per_second(appends, bench.seconds)  # lets coming and going die down
                return await p50(appends[0], bench.seconds), await per_second(
                    appends, 2 * bench.seconds
                )

        runs = [(*await measure([]), *await measure(watched)) for _ in range(bench.runs)]

    latency, rate, latency_beside, rate_beside = map(list, zip(*runs, strict=True))
    beside = f"{len(watched):,} listeners on other sessions"
    bench.report.text("## Appends beside listeners")
    bench.report.table(
        ["", "p50 ms, one client", f"A second, {CLIENTS} clients"],
        [("No listeners", latency, rate), (beside, latency_beside, rate_beside)],
    )
    bench.report.targets(
        Target(f"Append latency with {beside}", ratios(latency_beside, latency), at_most=1.1),
        Target(f"Appends a second with {beside}", ratios(rate_beside, rate), at_least=0.9),
    )


@asynccontextmanager
async def _listening(turnlog: Turnlog, sessions: list[str]) -> AsyncIterator[None]:
    """Each listener has received its session's event on entry, and is still there on exit."""
    http, streams = Http(turnlog.service.url), []
    async with asyncio.TaskGroup() as group:
        for session in sessions:
            chunks = asyncio.Queue[bytes]()
            request = encode("GET", f"/v1/sessions/{session}/stream?after_seq=0")
            streams.append(group.create_task(http.send(request, chunks.put_nowait)))
            while b"data:" not in await asyncio.wait_for(chunks.get(), _PATIENCE_SECONDS):
                pass
        yield
        check(all([stream.cancel() for stream in streams]), "every listener stays connected")

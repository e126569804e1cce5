"""Appends on a worker that also streams a thousand other sessions."""

from functools import partial

from benchmarks import prose, seed
from benchmarks.bench import Bench
from benchmarks.contenders import CLIENTS
from benchmarks.contenders.turnlog_http import TurnlogHttp
from benchmarks.report import Target, ratios
from benchmarks.timing import Operation, check, p50, per_second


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
            streams = [
                await turnlog.http.listen(f"/v1/sessions/{session}/stream?after_seq=0", b"data:")
                for session in sessions
            ]
            await per_second(appends, bench.seconds)  # lets coming and going die down
            latency = await p50(appends[0], bench.seconds)
            rate = await per_second(appends, 2 * bench.seconds)
            for stream in streams:
                check(stream.cancel(), "every listener stays connected")
            return latency, rate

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

"""The worker's peak resident memory."""

import asyncio
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import seed
from benchmarks.bench import Bench, Turnlog
from benchmarks.contenders import CLIENTS, TURNLOG
from benchmarks.contenders.process import driver
from benchmarks.report import Target
from benchmarks.timing import Operation, check

_LOAD = f"Turns from {CLIENTS} clients"


async def run(bench: Bench) -> None:
    most = bench.size(1_000_000, quick=10_000)
    least = most // 20
    async with bench.turnlog() as turnlog, driver(TURNLOG, turnlog.service.url) as call:
        peak = partial(_peak_megabytes, turnlog)
        peaks = {"Idle": await peak(partial(asyncio.sleep, 0))}
        await call("seed", 200, [])
        peaks[_LOAD] = await peak(partial(call, "measure", "turn", CLIENTS, 10 * bench.seconds))
        with TemporaryDirectory() as folder:
            file = Path(folder, "export.jsonl")
            for events in (least, most):
                await seed.conversation(turnlog, "long", events)
                peaks[f"Export of {events:,}"] = await peak(partial(turnlog.export, "long", file))
                await turnlog.delete("long")
                peaks[f"Import of {events:,}"] = await peak(partial(turnlog.restore, file))
                restored = await turnlog.http.json("GET", "/v1/sessions/long")
                check(restored["version"] == events, "an import restores the whole export")
                if events == least:
                    await turnlog.delete("long")

    bench.report.text("## Memory")
    bench.report.table(["", "Peak MB"], [(name, [value]) for name, value in peaks.items()])
    bench.report.targets(
        Target("A worker's memory under load", [peaks[_LOAD]], at_most=250, unit=" MB"),
        *[
            Target(
                f"{job} is flat: memory at {most:,} events against {least:,}",
                [peaks[f"{job} of {most:,}"] / peaks[f"{job} of {least:,}"]],
                at_most=1.1,
            )
            for job in ("Export", "Import")
        ],
    )


async def _peak_megabytes(turnlog: Turnlog, operation: Operation) -> float:
    worker = psutil.Process(turnlog.service.process.pid)
    job, peak = asyncio.ensure_future(operation()), 0
    while not job.done():
        await asyncio.wait([job], timeout=0.02)
        peak = max(peak, worker.memory_info().rss)
    await job
    return peak / 1e6

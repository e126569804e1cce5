"""The same calls on a short log and on a very long one."""

from functools import partial
from itertools import cycle

from benchmarks import prose, seed
from benchmarks.bench import Bench, Turnlog
from benchmarks.contenders import NEWEST, floor
from benchmarks.contenders.turnlog_http import TOKEN_BUDGET, TurnlogHttp
from benchmarks.load import encode
from benchmarks.report import Target, ratios, spread
from benchmarks.timing import Operation, Samples, check

SHORT = 200
_CALLS = 200
_SPARE = [f"spare-{index}" for index in range(40)]  # share the appends, so that each stays short
_PROMPT = {"token_budget": TOKEN_BUDGET}


async def run(bench: Bench) -> None:
    long = bench.size(100_000, quick=2_000)
    sizes = {"short": SHORT, "long": long} | dict.fromkeys(_SPARE, SHORT)
    async with bench.turnlog() as turnlog, floor.connect(turnlog.database.url) as raw:
        for session, events in sizes.items():
            await seed.conversation(turnlog, session, events)
            await raw.seed(session, prose.messages(events))
        await _level_prompts(turnlog)
        await turnlog.database.settle()
        api = TurnlogHttp(turnlog.http)

        async def both(short: Operation, long: Operation) -> list[Samples]:
            return list((await bench.compare({"short": short, "long": long}, _CALLS)).values())

        async def route(method: str, path: str, body: object = None) -> list[Samples]:
            requests = [encode(method, f"/v1/sessions/{s}/{path}", body) for s in ("short", "long")]
            return await both(*[partial(turnlog.http.send, request) for request in requests])

        async def appends(store: TurnlogHttp | floor.Floor) -> list[Samples]:
            spare, message = cycle(_SPARE), prose.message(0)
            return await both(
                lambda: store.append(next(spare), message), lambda: store.append("long", message)
            )

        ours = {
            f"`last={NEWEST}`": await route("GET", f"messages?last={NEWEST}"),
            "Prompt, uncompacted": await route("POST", "prompt", _PROMPT),
        }
        await _compact(turnlog)
        ours["View, compacted"] = await route("GET", "view")
        ours["Append"] = await appends(api)
        theirs = {
            f"Raw asyncpg, newest {NEWEST}": await both(
                partial(raw.newest, "short"), partial(raw.newest, "long")
            ),
            "Raw asyncpg, append": await appends(raw),
        }

    bench.report.text("## A long log")
    bench.report.table(
        ["p50 ms", f"{SHORT} events", f"{long:,} events", "Ratio"],
        [[name, a, b, spread(ratios(b, a), "×")] for name, (a, b) in (ours | theirs).items()],
    )
    bench.report.targets(
        *[
            Target(f"{name}: {long:,} events against {SHORT}", ratios(b, a), at_most=1.25)
            for name, (a, b) in ours.items()
        ]
    )


async def _level_prompts(turnlog: Turnlog) -> None:
    """A prompt grows until its cut moves. Turns go to the long log until both are of one size."""

    async def size(session: str) -> int:
        prompt = await turnlog.http.json("POST", f"/v1/sessions/{session}/prompt", _PROMPT)
        return len(prompt["messages"])

    wanted = await size("short")
    for turn in range(200):
        if await size("long") == wanted:
            break
        await seed.append(turnlog.http, "long", prose.messages(2, 2 * turn))
    check(await size("long") == wanted > NEWEST // 4, "both prompts are of one fair size")


async def _compact(turnlog: Turnlog) -> None:
    for session in ("short", "long"):
        path = f"/v1/sessions/{session}"
        await turnlog.http.json("POST", f"{path}/compactions", {"keep": {"events": NEWEST}})
        view = await turnlog.http.json("GET", f"{path}/view")
        messages = [event for event in view["events"] if event["type"] == "MESSAGE"]
        check(len(messages) == NEWEST, f"a compaction keeps {NEWEST} messages")

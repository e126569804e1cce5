"""A keyword search over one principal's sessions, against a plain scan of the same text."""

from functools import partial
from urllib.parse import urlencode

from benchmarks import prose, seed
from benchmarks.bench import Bench
from benchmarks.report import Target, ratios, spread
from benchmarks.timing import check

# The English ones are made of syllables that are common in the prose, so no index has it easy.
_RARE, _CHINESE, _ABSENT = "reconfirmation", "退款", "misdelivered"
_JUDGED = {"A rare word": _RARE, "No match": _ABSENT}
_KEYWORDS = _JUDGED | {
    "A rare word of two Chinese characters": _CHINESE,
    "A common word": "invoice",
}
_PAGE = 100
_SCAN = f"SELECT n, text FROM plain WHERE text ILIKE '%' || $1 || '%' ORDER BY n LIMIT {_PAGE}"


async def run(bench: Bench) -> None:
    sessions = bench.size(100, quick=2)
    rows, targets = [], []
    async with bench.turnlog() as turnlog:
        connection = turnlog.database.connection
        texts: list[str] = []
        for index in range(sessions):
            messages = prose.messages(seed.BATCH, 74 * index)
            if index % 10 == 0:
                messages[index]["content"] += f" {_RARE.title()}. 我想{_CHINESE}。"
            texts += [message["content"] for message in messages]
            for session, principal in [(f"s{index}", "ada"), (f"o{index}", "other")]:
                if principal == "ada" or index % 10 == 0:
                    owner = {"principal_name": principal}
                    await seed.append(turnlog.http, session, messages, metadata=owner)
        await connection.execute("CREATE TABLE plain (n integer, text text)")
        await connection.copy_records_to_table("plain", records=enumerate(texts))
        await turnlog.database.settle()

        for name, keyword in _KEYWORDS.items():
            query = urlencode({"principal_name": "ada", "keyword": keyword, "limit": _PAGE})
            search = partial(turnlog.http.json, "GET", f"/v1/search?{query}")
            scan = partial(connection.fetch, _SCAN, keyword)
            found = len((await search())["events"])
            check(found == len(await scan()), "a search finds what a scan finds")
            ours, plain = (await bench.compare({"search": search, "scan": scan}, 2)).values()
            rows.append((name, str(found), ours, plain, spread(ratios(ours, plain), "×")))
            if name in _JUDGED:
                targets.append(Target(f"{name}: search against ILIKE", ratios(ours, plain), 0.5))

    bench.report.text(f"## Search over {len(texts):,} events")
    bench.report.table(["p50 ms", "Returned", "turnlog", "ILIKE", "Ratio"], rows)
    bench.report.targets(*targets)

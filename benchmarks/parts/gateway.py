"""How much later a streamed reply begins through the gateway than straight from the model."""

from functools import partial
from time import perf_counter

from benchmarks import prose, seed
from benchmarks.bench import Bench, Turnlog
from benchmarks.load import Http, encode
from benchmarks.report import differences
from benchmarks.timing import check
from tests.support.scripted_llm import ScriptedLLM


async def run(bench: Bench) -> None:
    rows = []
    with ScriptedLLM() as llm, Http(llm.url) as model:
        async with bench.turnlog(gateway_url=llm.url) as turnlog:
            for history in (40, bench.size(1_000, quick=100)):
                await seed.conversation(turnlog, f"h{history}", history)
                whole = _chat("/v1", prose.messages(history + 1))
                clocks = {
                    "direct": partial(_first_chunk, model, whole),
                    "gateway": partial(_through_gateway, turnlog, history),
                }
                direct, through = (await bench.alternate(clocks, 20)).values()
                sent = [request.json["messages"] for request in llm.requests]
                check(all(s == sent[0] for s in sent), "the model gets one prompt either way")
                llm.reset()
                rows.append(
                    (f"{history:,} messages", direct, through, differences(through, direct))
                )

    bench.report.text("## The gateway")
    bench.report.table(
        ["p50 ms to the first chunk", "Direct", "Through the gateway", "Added"], rows
    )


def _chat(base: str, messages: list[prose.Message]) -> bytes:
    body = {"model": "scripted", "stream": True, "messages": messages}
    return encode("POST", f"{base}/chat/completions", body)


async def _through_gateway(turnlog: Turnlog, history: int) -> float:
    session = await turnlog.fork(f"h{history}")
    request = _chat(f"/v1/sessions/{session}/openai", [prose.message(history)])
    return await _first_chunk(turnlog.http, request)


async def _first_chunk(http: Http, request: bytes) -> float:
    arrivals: list[float] = []
    start = perf_counter()
    await http.send(request, lambda _: arrivals.append(perf_counter()))
    return (arrivals[0] - start) * 1_000

"""The time that the Python client and each of its adapters add to a turn."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from agents import Agent, OpenAIChatCompletionsModel, Runner
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from pydantic import SecretStr

from benchmarks import prose, seed
from benchmarks.bench import Bench
from benchmarks.load import KEY, Http, encode
from benchmarks.report import differences
from benchmarks.timing import check, milliseconds
from tests.support.scripted_llm import ScriptedLLM
from turnlog_client import AsyncTurnlog, Turnlog
from turnlog_client.agents import TurnlogSession
from turnlog_client.langchain import TurnlogMiddleware

Turn = Callable[[str], Awaitable[object]]  # in the session of that id
Ways = dict[str, Turn]  # the first does without the client


async def run(bench: Bench) -> None:
    rows = []
    with ScriptedLLM() as llm:
        async with (
            bench.turnlog() as turnlog,
            AsyncTurnlog(turnlog.service.url, api_key=KEY) as client,
            AsyncOpenAI(base_url=llm.url, api_key="unused") as openai,
        ):

            async def clock(turn: Turn, source: str, version: int | None) -> float:
                session = await turnlog.fork(source)
                took = await milliseconds(partial(turn, session))
                stored = await turnlog.http.json("GET", f"/v1/sessions/{session}")
                check(version in (None, stored["version"]), "a turn stores its two messages")
                llm.requests.clear()
                return took

            url = turnlog.service.url
            for size, calls in ((40, 20), (bench.size(1_000, quick=100), 2)):
                *history, question = prose.messages(size + 1)
                for format in ("openai-chat", "openai-responses"):
                    await seed.append(turnlog.http, f"{format}-{size}", history, format)
                for format, ways in (
                    ("openai-chat", _clients(turnlog.http, client, url, question)),
                    ("openai-responses", _agents_sdk(client, openai, history, question)),
                    ("openai-chat", _langchain(url, llm.url, history, question)),
                ):
                    clocks = {
                        name: partial(clock, turn, f"{format}-{size}", size + 2 if index else None)
                        for index, (name, turn) in enumerate(ways.items())
                    }
                    (_, bare), *others = (await bench.alternate(clocks, calls)).items()
                    rows += [(n, f"{size:,}", bare, t, differences(t, bare)) for n, t in others]

    bench.report.text(
        "## The client and its adapters\n\nThe client is set against the same two calls from the "
        "load generator; an adapter against its framework with the history in memory."
    )
    bench.report.table(["p50 ms a turn", "Messages", "Without", "With", "Added"], rows)


def _clients(http: Http, client: AsyncTurnlog, url: str, question: Any) -> Ways:
    blocking_client = Turnlog(url, api_key=KEY)
    reply: Any = prose.message(1)

    async def bare(session: str) -> None:
        for route, message in (("prompt", question), ("events", reply)):
            await http.send(
                encode("POST", f"/v1/sessions/{session}/{route}", {"messages": [message]})
            )

    async def awaiting(session: str) -> None:
        chat = client.session(session)
        await chat.prompt(question)
        await chat.append(reply)

    async def blocking(session: str) -> None:
        chat = blocking_client.session(session)
        chat.prompt(question)
        chat.append(reply)

    return {"bare": bare, "`AsyncTurnlog`": awaiting, "`Turnlog`": blocking}


def _agents_sdk(client: AsyncTurnlog, openai: AsyncOpenAI, history: Any, question: Any) -> Ways:
    agent = Agent(name="agent", model=OpenAIChatCompletionsModel("scripted", openai))

    async def turn(id: str, *, fitted: bool) -> None:
        session = TurnlogSession(id, client=client)
        config = session.run_config(agent) if fitted else None
        await Runner.run(agent, [question], session=session, run_config=config)

    return {
        "bare": lambda _: Runner.run(agent, [*history, question]),
        "Agents SDK, `TurnlogSession`": partial(turn, fitted=False),
        "Agents SDK, with `run_config`": partial(turn, fitted=True),
    }


def _langchain(url: str, llm_url: str, history: Any, question: Any) -> Ways:
    model = ChatOpenAI(model="scripted", base_url=llm_url, api_key=SecretStr("unused"))
    bare = create_agent(model)
    remembering = create_agent(model, middleware=[TurnlogMiddleware(url, api_key=KEY)])
    return {
        "bare": lambda _: bare.ainvoke({"messages": [*history, question]}),
        "LangChain, `TurnlogMiddleware`": lambda session: remembering.ainvoke(
            {"messages": [question]}, {"configurable": {"thread_id": session}}
        ),
    }

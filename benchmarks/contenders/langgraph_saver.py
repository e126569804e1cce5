"""LangGraph's `AsyncPostgresSaver` under a graph of one node, with one checkpoint a turn."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.contenders import NEWEST, POOL, Json
from benchmarks.prose import Message, reply_to


async def _model(state: MessagesState) -> Json:
    return {"messages": [{"role": "assistant", "content": reply_to(state["messages"][-1].text)}]}


def _thread(session: str) -> Any:
    return {"configurable": {"thread_id": session}}


class LangGraph:
    def __init__(self, saver: AsyncPostgresSaver) -> None:
        graph = StateGraph(MessagesState).add_node("model", _model).add_edge(START, "model")
        self._saver = saver
        self._graph: Any = graph.compile(checkpointer=saver)

    async def seed(self, session: str, messages: Sequence[Message]) -> None:
        await self._graph.aupdate_state(_thread(session), {"messages": messages}, as_node="model")

    async def append(self, session: str, message: Message) -> None:
        await self.seed(session, [message])

    async def newest(self, session: str) -> Any:
        checkpoint = await self._saver.aget(_thread(session))
        return checkpoint["channel_values"]["messages"][-NEWEST:]

    async def turn(self, session: str, question: Message, reply: Message) -> Any:
        state = await self._graph.ainvoke(
            {"messages": [question]}, _thread(session), durability="exit"
        )
        return state["messages"][-NEWEST - 1 : -1]

    def texts(self, answer: list[Any]) -> list[str]:
        return [message.content for message in answer]


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[LangGraph]:
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, min_size=POOL, kwargs=options, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield LangGraph(saver)

"""turnlog, through its API."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from benchmarks import seed
from benchmarks.contenders import NEWEST, Json
from benchmarks.load import Http, encode
from benchmarks.prose import TOKENS, Message

TOKEN_BUDGET = NEWEST * TOKENS


class TurnlogHttp:
    def __init__(self, http: Http) -> None:
        self._http = http

    async def seed(self, session: str, messages: Sequence[Message]) -> None:
        await seed.append(self._http, session, messages)

    async def append(self, session: str, message: Message) -> None:
        await self._post(session, "events", {"messages": [message]})

    async def newest(self, session: str) -> bytes:
        return await self._http.send(
            encode("GET", f"/v1/sessions/{session}/messages?last={NEWEST}")
        )

    async def turn(self, session: str, question: Message, reply: Message) -> bytes:
        body = {"messages": [question], "token_budget": TOKEN_BUDGET}
        prompt = await self._post(session, "prompt", body)
        await self.append(session, reply)
        return prompt

    def texts(self, answer: bytes) -> list[str]:
        return [message["content"] for message in json.loads(answer)["messages"]]

    async def step(self, session: str, format: str, sent: list[Json], reply: list[Json]) -> None:
        body = {"format": format, "messages": sent, "create": {"allow_system_messages": True}}
        await self._post(session, "prompt", body)
        if reply:
            await self._post(session, "events", {"format": format, "messages": reply})

    async def take(self, session: str) -> list[Any]:
        page = await self._http.json("GET", f"/v1/sessions/{session}/messages?limit=1000")
        await self._http.json("DELETE", f"/v1/sessions/{session}")
        return list(page["messages"])

    async def _post(self, session: str, route: str, body: Json) -> bytes:
        return await self._http.send(encode("POST", f"/v1/sessions/{session}/{route}", body))


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[TurnlogHttp]:
    with Http(url) as http:
        yield TurnlogHttp(http)

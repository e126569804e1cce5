"""Google ADK's API server, in a process of its own, with an agent that needs no model.

It has no route for a window, so `newest` gets the whole session, and none that appends a message,
so `append` runs the agent and tells it to say nothing. A turn is one call.
"""

import json
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from multiprocessing import get_context
from tempfile import TemporaryDirectory

import uvicorn
from google.adk.agents import BaseAgent, InvocationContext
from google.adk.cli.fast_api import get_fast_api_app
from google.adk.cli.utils.base_agent_loader import BaseAgentLoader
from google.adk.events import Event

from benchmarks.contenders import adk, sqlalchemy_url
from benchmarks.contenders.adk import APP, ENGINE, USER
from benchmarks.load import Http, encode
from benchmarks.prose import Message, reply_to


class _Agent(BaseAgent):  # type: ignore[misc]  # ADK is not in the project's environment
    async def _run_async_impl(self, ctx: InvocationContext) -> AsyncIterator[Event]:
        if not ctx.run_config.custom_metadata:
            reply = reply_to(ctx.session.events[-1].content.parts[0].text)
            yield adk.to_event({"role": "assistant", "content": reply})


class _Loader(BaseAgentLoader):  # type: ignore[misc]
    def load_agent(self, agent_name: str) -> BaseAgent:
        return _Agent(name=APP)

    def list_agents(self) -> list[str]:
        return [APP]


def _serve(url: str, folder: str, listener: socket.socket) -> None:
    app = get_fast_api_app(
        agents_dir=folder,
        agent_loader=_Loader(),
        session_service_uri=sqlalchemy_url(url),
        session_db_kwargs=ENGINE,
        use_local_storage=False,
        web=False,
    )
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_keep_alive=600)
    uvicorn.Server(config).run([listener])


class AdkRest:
    def __init__(self, http: Http, in_process: adk.Adk) -> None:
        self._http, self._in_process = http, in_process

    async def seed(self, session: str, messages: Sequence[Message]) -> None:
        await self._in_process.seed(session, messages)

    async def append(self, session: str, message: Message) -> None:
        await self._run(session, message, custom_metadata={"silent": True})

    async def newest(self, session: str) -> bytes:
        return await self._http.send(encode("GET", f"/apps/{APP}/users/{USER}/sessions/{session}"))

    async def turn(self, session: str, question: Message, reply: Message) -> bytes:
        return await self._run(session, question)

    def texts(self, answer: bytes) -> list[str]:
        parsed = json.loads(answer)
        events = parsed["events"] if isinstance(parsed, dict) else parsed
        return [event["content"]["parts"][0]["text"] for event in events]

    async def _run(self, session: str, message: Message, **options: object) -> bytes:
        content = {"role": "user", "parts": [{"text": message["content"]}]}
        body = {"app_name": APP, "user_id": USER, "session_id": session, "new_message": content}
        return await self._http.send(encode("POST", "/run", body | options))


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[AdkRest]:
    with TemporaryDirectory() as folder:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            server = get_context("spawn").Process(target=_serve, args=(url, folder, listener))
            server.start()
        try:
            with Http(address) as http:
                await http.json("GET", "/health")
                async with adk.connect(url) as in_process:
                    yield AdkRest(http, in_process)
        finally:
            server.terminate()
            server.join()

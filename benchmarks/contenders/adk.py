"""Google ADK's `DatabaseSessionService`. Session objects are kept, so an append reads nothing."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from google.adk.events import Event
from google.adk.sessions import DatabaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.schemas.v1 import StorageEvent
from google.genai.types import Content, Part

from benchmarks.contenders import NEWEST, POOL, sqlalchemy_url
from benchmarks.prose import Message

APP, USER = "chat", "user"
ENGINE = {"pool_size": POOL, "max_overflow": 0, "pool_pre_ping": False}


def to_event(message: Message) -> Event:
    author, role = ("user", "user") if message["role"] == "user" else (APP, "model")
    content = Content(role=role, parts=[Part(text=message["content"])])
    return Event(invocation_id="turn", author=author, content=content)


class Adk:
    def __init__(self, service: DatabaseSessionService) -> None:
        self._service = service
        self._sessions: dict[str, Session] = {}

    async def seed(self, session: str, messages: Sequence[Message]) -> None:
        """Through ADK's own table classes, since its service takes one event at a time."""
        created = await self._service.create_session(app_name=APP, user_id=USER, session_id=session)
        async with self._service.database_session_factory.begin() as database:
            database.add_all([StorageEvent.from_event(created, to_event(m)) for m in messages])
        self._sessions[session] = created

    async def append(self, session: str, message: Message) -> None:
        await self._service.append_event(self._sessions[session], to_event(message))

    async def newest(self, session: str) -> list[Event]:
        config = GetSessionConfig(num_recent_events=NEWEST)
        self._sessions[session] = await self._service.get_session(
            app_name=APP, user_id=USER, session_id=session, config=config
        )
        return list(self._sessions[session].events)

    async def turn(self, session: str, question: Message, reply: Message) -> list[Event]:
        await self.append(session, question)
        events = await self.newest(session)
        await self.append(session, reply)
        return events

    def texts(self, answer: list[Event]) -> list[str]:
        return [event.content.parts[0].text for event in answer]


@asynccontextmanager
async def connect(url: str) -> AsyncIterator[Adk]:
    async with DatabaseSessionService(sqlalchemy_url(url), **ENGINE) as service:
        yield Adk(service)

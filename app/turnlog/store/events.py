"""Writes events, and finds them by id or `seq`."""

from collections.abc import Iterable, Sequence
from typing import Any

import asyncpg
from msgspec import Struct

from turnlog.domain.events import Event, NewEvent
from turnlog.domain.outline import decode_outline, encode_outline
from turnlog.domain.view import OPEN_END
from turnlog.store.database import LONG_TIMEOUT_SECONDS
from turnlog.store.repository import Repository
from turnlog.store.sessions import principal_label
from turnlog.store.statements import sql

_APPEND, _FIND, _AT = sql("append_events"), sql("find_events"), sql("events_at")
_AFTER = sql("events_after")
_SMALL_BYTES = 32 * 1024
_ROW_BYTES = 1024  # a row takes about as long to write as this much more of a body


class EventIdTaken(Exception):
    """The tenant has an event with one of the ids. Nothing was written."""


class Written(Struct):
    """A session just after an append."""

    key: int
    version: int
    view_turns: int
    view_tokens: int
    compaction: bytes | None


class EventRepository(Repository):
    async def append(
        self,
        session_id: str,
        events: Sequence[NewEvent],
        *,
        expected_version: int | None = None,
        principal: str | None = None,
        by_caller: bool = True,
    ) -> Written | None:
        """None, with nothing written, when the session is missing, expired or fails a guard."""
        rows: list[tuple[Any, ...]] = []
        seq = messages = turns = tokens = lean = size = 0
        format: str | None = None
        has_system = False
        for event in reversed(events):
            rows.append((seq, messages, turns, tokens, lean, *_columns(event)))
            weight = event.weight
            size += len(event.body) + len(event.metadata or b"") + _ROW_BYTES
            seq -= 1
            messages -= weight.messages
            turns -= weight.turns
            tokens -= weight.tokens
            lean -= weight.lean_tokens
            if outline := event.outline:
                format = outline.format if format in (None, outline.format) else "mixed"
                has_system |= outline.role == "system"
        rows.reverse()
        owner = principal_label(self.tenant, principal)
        args = (self.tenant, session_id, rows, -messages, -turns, -tokens, -lean, format)
        guarded = (*args, expected_version, owner, has_system and by_caller, by_caller)
        try:
            if size < _SMALL_BYTES:
                written = await self.db.write_small(_APPEND, guarded)
            else:
                written = await self.db.fetch(_APPEND, *guarded, None)
        except asyncpg.UniqueViolationError:
            raise EventIdTaken from None
        return Written(*written[0][:-1]) if written else None

    async def find(self, ids: list[str]) -> dict[str, tuple[int, Event]]:
        """By id: the key of the event's session, and the event."""
        rows = await self.db.fetch(_FIND, self.tenant, ids)
        found = [(row[0], to_event(*row[1:])) for row in rows]
        return {event.id: (key, event) for key, event in found}

    async def at(self, key: int, seqs: Iterable[int]) -> dict[int, Event]:
        return {row[0]: to_event(*row) for row in await self.db.fetch(_AT, key, list(seqs))}

    async def after(
        self, key: int, seq: int, max_events: int, max_bytes: int, *, through: int = OPEN_END
    ) -> list[Event]:
        """Of an expired session too. Only the last of them goes past `max_bytes`."""
        rows = await self.db.fetch(_AFTER, key, seq, through, max_events, max_bytes)
        return [to_event(*row) for row in rows]

    async def copy_log(
        self, source: int, target: int, version: int, id_prefix: str, renamed: Sequence[Event]
    ) -> bool:
        """False when the source is gone. `renamed` replaces the events that name others."""
        rows = await self.db.fetch(
            sql("copy_log"),
            *(source, target, version, id_prefix),
            *([e.seq for e in renamed], [e.body for e in renamed], [e.metadata for e in renamed]),
            timeout=LONG_TIMEOUT_SECONDS,
        )
        return bool(rows)


def to_event(place: int, outline: bytes | None, *rest: Any) -> Event:
    return Event(place, decode_outline(outline) if outline else None, *rest)


def _columns(event: NewEvent) -> tuple[Any, ...]:
    """The rest of a `turnlog.new_event`."""
    start = (event.id, event.type, event.timestamp, event.tokens)
    if (outline := event.outline) is None:
        no_text = ("", None, None)
        return (*start, None, False, False, False, None, event.metadata, None, event.body, *no_text)
    return (
        *start,
        *(outline.role, outline.pinned, outline.synthetic, outline.is_instructions),
        *(encode_outline(outline), event.metadata, event.stub, event.body),
        *(event.text, event.folded, event.signature),
    )

"""Answers as bytes. Stored JSON goes out as it is, and is never parsed on the way."""

from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct
from starlette.responses import Response

from turnlog.domain.events import Event
from turnlog.domain.sessions import Session

encode = msgspec.json.Encoder().encode
_NO_METADATA = Raw(b"{}")


class Json(Response):
    """Starlette's response, without the header handling that these answers do not need."""

    def __init__(self, content: Any, status_code: int = 200) -> None:
        self.status_code, self.background = status_code, None
        self.body = content if isinstance(content, bytes) else encode(content)
        self.raw_headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(self.body)),
        ]


class WireEvent(Struct):
    id: str
    session_id: str
    seq: int
    timestamp: datetime
    type: str
    format: str | None
    role: str | None
    message: Raw | None
    payload: Raw | None
    metadata: Raw
    synthetic: bool
    pinned: bool
    tokens: int


def raw(data: bytes | None) -> Raw | None:
    return None if data is None else Raw(data)


def array(items: list[bytes]) -> Raw:
    """Uses up `items`: with the brackets on its ends, the whole is copied only once."""
    if not items:
        return Raw(b"[]")
    items[0] = b"[" + items[0]
    items[-1] += b"]"
    return Raw(b",".join(items))


def wire_event(event: Event, session_id: str) -> WireEvent:
    outline, body = event.outline, Raw(event.body)
    return WireEvent(
        event.id,
        session_id,
        event.seq,
        event.timestamp,
        event.type,
        outline.format if outline else None,
        outline.role if outline else None,
        body if outline else None,
        None if outline else body,
        Raw(event.metadata) if event.metadata else _NO_METADATA,
        outline.synthetic if outline else False,
        outline.pinned if outline else False,
        event.tokens,
    )


def wire_session(session: Session) -> dict[str, Any]:
    return {
        "id": session.id,
        "created_at": session.created_at,
        "expires_at": session.expires_at,
        "idle_ttl_seconds": session.idle_ttl_seconds,
        "metadata": Raw(session.metadata),
        "version": session.version,
        "allow_system_messages": session.allow_system_messages,
        "compaction": raw(session.compaction),
        "last_compaction": raw(session.last_compaction),
        "forked_from": raw(session.forked_from),
    }

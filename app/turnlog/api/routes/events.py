"""The log, the view and the bare messages."""

from typing import Annotated

from fastapi import Path, Query

from turnlog import errors
from turnlog.api import answers
from turnlog.api.call import IdempotencyKey, Reader, SessionId, Writer
from turnlog.api.contract import OF_A_SESSION, OF_AN_APPEND, declares, new_router
from turnlog.api.examples import EVENT, QUESTION, RECEIPT
from turnlog.api.queries import Filtered, Listed
from turnlog.api.wire import Json, array, encode, wire_event
from turnlog.domain.batch import Append
from turnlog.domain.fields import Id, Position
from turnlog.formats.neutral import Format
from turnlog.service import append, reads

router = new_router("Events")


class ViewQuery(Filtered):
    at: Position | None = None
    """The view as it was at this version."""


class MessageQuery(Listed):
    active: bool | None = None
    """The messages of the view, and not of the whole log."""
    format: Format | None = None
    """Converts the messages. A log of mixed formats needs it."""


@router.post(
    "/sessions/{session_id}/events",
    **declares(
        answers.Receipt, RECEIPT, *OF_AN_APPEND, request={"messages": [QUESTION], "create": {}}
    ),
)
async def append_events(
    call: Writer, session_id: SessionId, body: Append, idempotency_key: IdempotencyKey = None
) -> Json:
    """Appends a batch: all or nothing, contiguous, and durable before the answer."""
    if not (body.events or body.messages):
        raise errors.InvalidRequest("Send at least one event, in `events` or `messages`.")
    batch = await append.prepare(call.ctx, session_id, body, idempotency_key, call.size)
    return Json(await append.append_events(call.ctx, session_id, batch))


@router.get(
    "/sessions/{session_id}/events",
    **declares(
        answers.EventPage, {"version": 1, "events": [EVENT], "next_cursor": None}, *OF_A_SESSION
    ),
)
async def read_events(
    call: Reader, session_id: SessionId, query: Annotated[Listed, Query()]
) -> Json:
    """The whole log in `seq` order, covered and rewound events included."""
    page = await reads.read_events(call.ctx, session_id, query.criteria, query.extent)
    events = [wire_event(event, session_id) for event in page.items]
    return Json({"version": page.version, "events": events, "next_cursor": page.next_cursor})


@router.get(
    "/sessions/{session_id}/events/{event_id}",
    **declares(answers.Event, EVENT, *OF_A_SESSION, errors.EventNotFound),
)
async def get_event(
    call: Reader, session_id: SessionId, event_id: Annotated[Id, Path(examples=[EVENT["id"]])]
) -> Json:
    return Json(wire_event(await reads.get_event(call.ctx, session_id, event_id), session_id))


@router.get(
    "/sessions/{session_id}/view",
    **declares(
        answers.View, {"version": 1, "turns": 1, "tokens": 9, "events": [EVENT]}, *OF_A_SESSION
    ),
)
async def read_view(
    call: Reader, session_id: SessionId, query: Annotated[ViewQuery, Query()]
) -> Json:
    """The active view, whole and in its own order, from one snapshot."""
    snapshot, pages = await reads.read_view(
        call.ctx, session_id, query.criteria, query.last, query.at
    )
    set_aside = set(snapshot.view.head[: snapshot.view.set_aside])
    turns = tokens = 0
    encoded: list[bytes] = []
    async for page in pages:
        turns += sum([e.seq not in set_aside for e in page if e.outline and e.outline.opens_turn])
        tokens += sum([event.tokens for event in page])
        if page:
            encoded.append(encode([wire_event(event, session_id) for event in page])[1:-1])
    events = array(encoded)
    return Json({"version": snapshot.version, "turns": turns, "tokens": tokens, "events": events})


@router.get(
    "/sessions/{session_id}/messages",
    **declares(
        answers.MessagePage,
        {"version": 1, "messages": [QUESTION], "next_cursor": None},
        *OF_A_SESSION,
    ),
)
async def read_messages(
    call: Reader, session_id: SessionId, query: Annotated[MessageQuery, Query()]
) -> Json:
    """Bare messages, as stored or converted. For what a provider takes, ask for the prompt."""
    page = await reads.read_messages(
        call.ctx, session_id, query.criteria, query.extent, query.format, active=bool(query.active)
    )
    messages = array(page.items)
    return Json({"version": page.version, "messages": messages, "next_cursor": page.next_cursor})

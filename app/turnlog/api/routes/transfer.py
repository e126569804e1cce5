"""Export and import."""

from collections.abc import AsyncIterator

import msgspec
from starlette.responses import StreamingResponse

from turnlog import errors
from turnlog.api import answers
from turnlog.api.call import Reader, SessionId, Writer
from turnlog.api.contract import declares, new_router
from turnlog.api.examples import EVENT, SESSION
from turnlog.api.wire import Json, wire_event, wire_session
from turnlog.domain.export import FORMAT_KEY, FORMAT_VERSION
from turnlog.service import exports, imports

router = new_router("History")

_JSON_LINES = "application/x-ndjson"
_encode_lines = msgspec.json.Encoder().encode_lines
_EXAMPLE = _encode_lines([{FORMAT_KEY: FORMAT_VERSION, "session": SESSION}, EVENT]).decode()


class ImportedSession(answers.Session):
    expiry_reset: bool
    """The export's expiry had passed, so the session has the default one."""


@router.get(
    "/sessions/{session_id}/export",
    **declares(None, _EXAMPLE, errors.SessionNotFound, media_type=_JSON_LINES),
)
async def export_session(call: Reader, session_id: SessionId) -> StreamingResponse:
    """JSON Lines: the session, then its whole log at that version. An expired session too."""
    session, pages = await exports.export_session(call.ctx, session_id)

    async def lines() -> AsyncIterator[bytes]:
        yield _encode_lines([{FORMAT_KEY: FORMAT_VERSION, "session": wire_session(session)}])
        # A failure from here on breaks the connection, which tells a client that lines are missing.
        async for page in pages:
            yield _encode_lines([wire_event(event, session_id) for event in page])

    return StreamingResponse(lines(), media_type=_JSON_LINES)


@router.post(
    "/imports",
    **declares(
        ImportedSession,
        SESSION | {"expiry_reset": False},
        errors.MalformedRequest,
        errors.SessionExists,
        errors.EventIdConflict,
        errors.SessionExpired,
        errors.TooLarge,
        status=201,
    ),
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {_JSON_LINES: {"schema": {"type": "string"}, "example": _EXAMPLE}},
        }
    },
)
async def import_session(call: Writer) -> Json:
    """Restores one export, all or nothing, with its ids, times and boundaries."""
    session, expiry_reset = await imports.import_session(call.ctx, call.chunks())
    return Json(wire_session(session) | {"expiry_reset": expiry_reset}, 201)

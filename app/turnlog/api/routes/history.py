"""Undo and branch."""

from turnlog import errors
from turnlog.api import answers
from turnlog.api.call import IdempotencyKey, SessionId, Writer
from turnlog.api.contract import OF_A_SESSION, declares, new_router
from turnlog.api.examples import RECEIPT, SESSION
from turnlog.api.wire import Json, wire_session
from turnlog.domain.fields import Id, Input, Position
from turnlog.domain.sessions import SessionMetadata
from turnlog.service import history

router = new_router("History")


class Rewind(Input):
    to: Position
    """The version whose view comes back; 0 for an empty one."""
    expected_version: Position | None = None


class Fork(Input):
    at: Position | None = None
    """The last version that the fork shares: the current one when absent."""
    id: Id | None = None
    metadata: SessionMetadata | None = None
    """Merged into a copy of the source's."""


@router.post(
    "/sessions/{session_id}/rewinds",
    **declares(
        answers.Receipt,
        RECEIPT | {"created": False},
        *OF_A_SESSION,
        errors.VersionConflict,
        errors.EventIdConflict,
        request={"to": 0},
    ),
)
async def rewind_session(
    call: Writer, session_id: SessionId, body: Rewind, idempotency_key: IdempotencyKey = None
) -> Json:
    """Appends a REWIND event, after which the view is that of an earlier version."""
    return Json(
        await history.rewind_session(
            call.ctx, session_id, body.to, body.expected_version, idempotency_key
        )
    )


@router.post(
    "/sessions/{session_id}/forks",
    **declares(
        answers.Session,
        SESSION | {"id": "retry-7", "forked_from": {"session_id": SESSION["id"], "version": 1}},
        *OF_A_SESSION,
        errors.SessionExists,
        request={"id": "retry-7"},
        status=201,
    ),
)
async def fork_session(call: Writer, session_id: SessionId, body: Fork | None = None) -> Json:
    """Copies the log up to a version into an independent session, under new event ids."""
    body = body or Fork()
    fork = await history.fork_session(call.ctx, session_id, body.at, body.id, body.metadata or {})
    return Json(wire_session(fork), 201)

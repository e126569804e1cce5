"""Sessions and their expiry."""

from typing import Annotated, Literal

from fastapi import Query, Response
from pydantic import Field

from turnlog import errors
from turnlog.api import answers
from turnlog.api.call import Reader, SessionId, Sweeper, Writer
from turnlog.api.contract import OF_A_SESSION, declares, new_router
from turnlog.api.examples import METADATA, SESSION
from turnlog.api.queries import Paging
from turnlog.api.wire import Json, wire_session
from turnlog.domain.fields import Id, Input, NonBlank, Time
from turnlog.domain.sessions import PRINCIPAL, SessionOptions
from turnlog.service import sessions
from turnlog.service.reads import DEFAULT_LIMIT

router = new_router("Sessions")


class CreateSession(SessionOptions):
    id: Id | None = None
    """A UUID when absent."""
    exist_ok: bool | None = None
    """Answer 200 with the stored session if the id is taken."""


class UpdateSession(SessionOptions):
    """A field that is null goes back to its default. Metadata is merged, and null removes a key."""


class SessionQuery(Paging):
    principal_name: NonBlank | None = None
    metadata: list[Annotated[str, Field(pattern="=")]] | None = None
    """`key=value`, for an entry that is a string, a number or a boolean. All must hold."""
    order: Literal["asc", "desc"] | None = None
    """By creation: oldest first when absent."""


class Sweep(Input):
    before: Time | None = None
    """Only sessions that had expired by this time. The future counts as now."""


_create = declares(
    answers.Session,
    SESSION,
    errors.SessionExists,
    errors.PrincipalMismatch,
    errors.SessionExpired,
    errors.SummarizerNotConfigured,
    request={"id": SESSION["id"], "metadata": METADATA},
    status=201,
)
_create["responses"][200] = {"model": answers.Session, "description": "Found, with `exist_ok`"}


@router.post("/sessions", **_create)
async def create_session(call: Writer, body: CreateSession | None = None) -> Json:
    body = body or CreateSession()
    session, created = await sessions.create_session(
        call.ctx, body.id, body, exist_ok=bool(body.exist_ok)
    )
    return Json(wire_session(session), 201 if created else 200)


@router.get(
    "/sessions", **declares(answers.SessionPage, {"sessions": [SESSION], "next_cursor": None})
)
async def list_sessions(call: Reader, query: Annotated[SessionQuery, Query()]) -> Json:
    """Sessions that have not expired."""
    filters = [(PRINCIPAL, query.principal_name)] if query.principal_name else []
    filters += [entry.partition("=")[::2] for entry in query.metadata or ()]
    found, cursor = await sessions.list_sessions(
        call.ctx, filters, query.cursor, query.limit or DEFAULT_LIMIT, query.order == "desc"
    )
    return Json({"sessions": [wire_session(session) for session in found], "next_cursor": cursor})


@router.get("/sessions/{session_id}", **declares(answers.Session, SESSION, *OF_A_SESSION))
async def get_session(call: Reader, session_id: SessionId) -> Json:
    return Json(wire_session(await sessions.get_session(call.ctx.store, session_id)))


@router.patch(
    "/sessions/{session_id}",
    **declares(
        answers.Session,
        SESSION,
        errors.SessionNotFound,
        errors.PrincipalMismatch,
        errors.SummarizerNotConfigured,
        request={"idle_ttl_seconds": 5_184_000},
    ),
)
async def update_session(call: Writer, session_id: SessionId, body: UpdateSession) -> Json:
    """Changes expiry, policy or metadata. It can extend an expired session until that is swept."""
    return Json(wire_session(await sessions.update_session(call.ctx, session_id, body)))


@router.delete("/sessions/{session_id}", **declares(None, None, errors.SessionNotFound, status=204))
async def delete_session(call: Writer, session_id: SessionId) -> Response:
    """Removes the session and its log for good."""
    await sessions.delete_session(call.ctx, session_id)
    return Response(status_code=204)


@router.post("/expiry-sweeps", **declares(answers.Swept, {"deleted": 3}, request={}))
async def sweep_expired(call: Sweeper, body: Sweep | None = None) -> Json:
    """Deletes expired sessions. Call it from cron: nothing sweeps by itself."""
    return Json({"deleted": await sessions.sweep_expired(call.ctx, body.before if body else None)})

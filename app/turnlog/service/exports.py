"""Reads a whole session out, at one version, holding nothing between two pages."""

from collections.abc import AsyncIterator

from turnlog.domain.events import Event
from turnlog.domain.sessions import Session
from turnlog.errors import SessionNotFound
from turnlog.service.context import Context

_PAGE_EVENTS = 250  # other requests are served between pages
_PAGE_BYTES = 1024 * 1024


async def export_session(
    ctx: Context, session_id: str
) -> tuple[Session, AsyncIterator[list[Event]]]:
    """An expired session too. The log never changes, so the pages need no shared snapshot."""
    session = await ctx.store.sessions.find(session_id)
    if session is None:
        raise SessionNotFound(session_id)
    return session, _pages(ctx, session)


async def _pages(ctx: Context, session: Session) -> AsyncIterator[list[Event]]:
    seq = 0
    while seq < session.version:
        events = await ctx.store.events.after(
            session.key, seq, _PAGE_EVENTS, _PAGE_BYTES, through=session.version
        )
        if not events:
            raise SessionNotFound(session.id)
        yield events
        seq = events[-1].seq

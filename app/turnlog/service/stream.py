"""Follows a session's log as it grows."""

from collections.abc import AsyncIterator

from turnlog.service.context import Context
from turnlog.service.sessions import get_session
from turnlog.service.views import check_version
from turnlog.service.watcher import Render


async def stream_events(
    ctx: Context, session_id: str, after: int, field: str, render: Render
) -> AsyncIterator[bytes]:
    """Refuses before the stream starts. `field` is where the caller named `after`."""
    session = await get_session(ctx.store, session_id)
    # A position beyond the log is one of an earlier session with this id, and would skip events.
    check_version(field, after, session.version)
    return ctx.watcher.follow(session, after, render)

"""Reads a log or a view: the view first, then the criteria, then the window."""

from collections.abc import AsyncIterator
from typing import Any

from msgspec import Struct

from turnlog.domain.criteria import Criteria
from turnlog.domain.events import Event, Excerpt
from turnlog.domain.view import OPEN_END
from turnlog.errors import EventNotFound
from turnlog.formats import CODECS
from turnlog.formats.mending import Mending, is_empty, write_all
from turnlog.formats.neutral import Format, Message
from turnlog.service import cursors
from turnlog.service.context import Context, compute
from turnlog.service.last import read_last
from turnlog.service.sessions import get_session
from turnlog.service.views import read_pages, read_stretch, take_snapshot
from turnlog.store.lists import Selection
from turnlog.store.views import Snapshot

DEFAULT_LIMIT = 100


class Extent(Struct):
    """The newest `last` matches, or a page."""

    last: int | None = None
    limit: int | None = None
    cursor: str | None = None


class Page(Struct):
    version: int
    items: list[Any]
    next_cursor: str | None = None


async def read_events(
    ctx: Context, session_id: str, criteria: Criteria | None, extent: Extent
) -> Page:
    return await _read(ctx, Selection(session_id, "events", criteria), extent, active=False)


async def read_messages(
    ctx: Context,
    session_id: str,
    criteria: Criteria | None,
    extent: Extent,
    format: Format | None,
    *,
    active: bool,
) -> Page:
    """The items are the messages as JSON."""
    selection = Selection(session_id, "messages", criteria, None, True, one_format=format is None)
    page = await _read(ctx, selection, extent, active=active)
    bodies = [event.body for event in page.items]
    if format is not None and any(event.outline.format != format for event in page.items):
        bodies = await compute(sum(map(len, bodies)), _convert, page.items, format)
    page.items = bodies
    return page


def _convert(events: list[Excerpt], format: Format) -> list[bytes]:
    target = CODECS[format]
    messages: list[Message | bytes] = []
    for event in events:
        assert event.outline is not None
        source = CODECS[event.outline.format]
        if source is target:
            messages.append(event.body)
            continue
        message = Mending(source, target).mend(event.read_message())
        if not is_empty(message, target):
            messages.append(message)
    return write_all(messages, target)


async def _read(ctx: Context, selection: Selection, extent: Extent, *, active: bool) -> Page:
    selection.pattern_timeout = ctx.settings.search_timeout_seconds
    # A view's cursor holds its version, so that all pages show the same view.
    after, *at = cursors.decode(extent.cursor, 1 + active) if extent.cursor else (-OPEN_END,)
    snapshot = None
    if active:
        snapshot = await take_snapshot(ctx.store, selection.session_id, *at)
        selection.view = snapshot.view
    key = snapshot.key if snapshot else None
    if extent.last is not None:
        stretch = await read_last(ctx.store, selection, key, extent.last)
        return Page(snapshot.version if snapshot else stretch.version, stretch.events)
    limit = extent.limit or DEFAULT_LIMIT
    stretch = await read_stretch(ctx.store, selection, key, limit + 1, first=after + 1)
    page = Page(snapshot.version if snapshot else stretch.version, stretch.events[:limit])
    if len(stretch.events) > limit:
        page.next_cursor = cursors.encode(page.items[-1].place, *[page.version] * active)
    return page


async def read_view(
    ctx: Context, session_id: str, criteria: Criteria | None, last: int | None, at: int | None
) -> tuple[Snapshot, AsyncIterator[list[Event]]]:
    """The events come in pages, all of the one snapshot."""
    snapshot = await take_snapshot(ctx.store, session_id, at)
    selection = Selection(session_id, "events", criteria, snapshot.view)
    selection.pattern_timeout = ctx.settings.search_timeout_seconds
    if last is None:
        return snapshot, read_pages(ctx.store, selection, snapshot.key)

    async def window() -> AsyncIterator[list[Event]]:
        yield (await read_last(ctx.store, selection, snapshot.key, last)).events

    return snapshot, window()


async def get_event(ctx: Context, session_id: str, event_id: str) -> Event:
    session = await get_session(ctx.store, session_id)
    key, event = (await ctx.store.events.find([event_id])).get(event_id, (None, None))
    if event is None or key != session.key:
        raise EventNotFound(f"Session {session_id!r} has no event {event_id!r}. Check the id.")
    return event

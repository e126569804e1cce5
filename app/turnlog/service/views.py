"""A session's view, now or at an earlier version."""

from collections.abc import AsyncIterator
from typing import Any

from turnlog.errors import InvalidRequest, SessionNotFound
from turnlog.service.sessions import get_session
from turnlog.store import Store
from turnlog.store.lists import Selection, Stretch
from turnlog.store.views import Snapshot

_PAGE = 1_000  # other requests are served between pages


def check_version(field: str, wanted: int, version: int) -> None:
    if wanted > version:
        raise InvalidRequest(f"{field}: the session is only at version {version}.")


async def take_snapshot(store: Store, session_id: str, at: int | None = None) -> Snapshot:
    snapshot = await store.views.current(session_id)
    if snapshot is None:
        raise SessionNotFound(session_id)
    if at is None or at == snapshot.version:
        return snapshot
    check_version("at", at, snapshot.version)
    return await store.views.at(snapshot.key, at)


async def read_stretch(
    store: Store, selection: Selection, key: int | None, limit: int, **bounds: Any
) -> Stretch:
    """With `key`, only from the session that an earlier read saw, and not one created since."""
    stretch = await store.lists.read(selection, limit, **bounds)
    if stretch is not None and key in (None, stretch.key):
        return stretch
    session = await get_session(store, selection.session_id)
    if stretch is None and selection.one_format and session.version:
        raise InvalidRequest("format: this log mixes formats. Name the one to convert them to.")
    raise SessionNotFound(selection.session_id)


async def read_pages(
    store: Store, selection: Selection, key: int, **bounds: int
) -> AsyncIterator[list[Any]]:
    while events := (await read_stretch(store, selection, key, _PAGE, **bounds)).events:
        yield events
        if len(events) < _PAGE:
            return
        bounds["first"] = events[-1].place + 1

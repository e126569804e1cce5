"""The versions of sessions that someone is listening to, and the events between them."""

from turnlog.domain.events import Event
from turnlog.store.events import to_event
from turnlog.store.repository import Repository
from turnlog.store.statements import sql

_MOVED, _AFTER = sql("moved_versions"), sql("events_after")


class VersionRepository(Repository):
    async def moved(self, known: dict[int, int]) -> list[tuple[int, int | None]]:
        """The key and version of each session that has changed: None if it is no longer live."""
        rows = await self.db.fetch(_MOVED, list(known), list(known.values()))
        return [(key, version) for key, version in rows]

    async def events_after(self, key: int, seq: int, limit: int, max_bytes: int) -> list[Event]:
        """Only the last of them goes past `max_bytes`."""
        return [to_event(*row) for row in await self.db.fetch(_AFTER, key, seq, limit, max_bytes)]

"""The versions of sessions that someone is listening to."""

from turnlog.store.repository import Repository
from turnlog.store.statements import sql

_MOVED = sql("moved_versions")


class VersionRepository(Repository):
    async def moved(self, known: dict[int, int]) -> list[tuple[int, int | None]]:
        """The key and version of each session that has changed: None if it is no longer live."""
        rows = await self.db.fetch(_MOVED, list(known), list(known.values()))
        return [(key, version) for key, version in rows]

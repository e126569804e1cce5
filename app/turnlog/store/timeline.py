"""What a chart of a session needs, without reading its messages."""

from turnlog.domain.timeline import Mark
from turnlog.store.repository import Repository
from turnlog.store.statements import sql


class TimelineRepository(Repository):
    async def marks(self, key: int, version: int) -> list[Mark]:
        return [Mark(*row) for row in await self.db.fetch(sql("timeline_marks"), key, version)]

    async def total_tokens(self, key: int, versions: list[int]) -> dict[int, int]:
        rows = await self.db.fetch(sql("timeline_totals"), key, versions)
        return {0: 0} | {row["seq"]: row["total_tokens"] for row in rows}

"""The right to run a session's policy, which one process holds at a time."""

from turnlog.store.repository import Repository
from turnlog.store.statements import sql


class LeaseRepository(Repository):
    async def claim(self, key: int, holder: str, seconds: float) -> int | None:
        """How often the policy has failed in a row; None when the lease is not to be had."""
        rows = await self.db.fetch(sql("claim_lease"), key, holder, seconds)
        return rows[0][0] if rows else None

    async def release(self, key: int, holder: str, back_off_seconds: float | None) -> None:
        await self.db.fetch(sql("release_lease"), key, holder, back_off_seconds)

    async def record(self, key: int, last_compaction: bytes) -> None:
        await self.db.fetch(sql("record_compaction"), key, last_compaction)

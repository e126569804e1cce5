"""Restores what an import or a fork sets beyond the events."""

import msgspec

from turnlog.domain.export import ExportedSession
from turnlog.domain.outline import decode_outline
from turnlog.domain.sessions import Session
from turnlog.store.repository import Repository
from turnlog.store.statements import sql

_RESTORE = sql("restore_session")


class TransferRepository(Repository):
    async def restore(self, key: int, exported: ExportedSession, written_version: int) -> Session:
        outcome = exported.last_compaction
        rows = await self.db.fetch(
            _RESTORE,
            *(key, exported.created_at, exported.expires_at, exported.idle_ttl_seconds),
            *(written_version, msgspec.json.encode(dict(outcome)) if outcome else None),
        )
        return Session(*rows[0])

    async def narrow_format(self, key: int) -> None:
        """A copy of the start of a mixed log may be of one format after all."""
        rows = await self.db.fetch(sql("outlines_if_mixed"), key)
        formats = {decode_outline(outline).format for (outline,) in rows}
        if len(formats) == 1:
            await self.db.fetch(sql("set_format"), key, *formats)

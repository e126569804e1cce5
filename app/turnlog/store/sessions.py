"""Rows of `sessions`, and the labels that they are listed by."""

from datetime import datetime
from uuid import UUID

from turnlog import jsontext
from turnlog.domain.sessions import PRINCIPAL, Expiry, NewSession, Session, label, labels
from turnlog.jsontext import JsonObject
from turnlog.store.database import LONG_TIMEOUT_SECONDS
from turnlog.store.repository import Repository
from turnlog.store.statements import sql

_CREATE, _FIND, _LOCK = sql("create_session"), sql("find_session"), sql("lock_session")
_LIST = {
    (labelled, descending): sql(
        "list_labelled_sessions" if labelled else "list_sessions",
        beyond="<" if descending else ">",
        direction="DESC" if descending else "ASC",
    )
    for labelled in (False, True)
    for descending in (False, True)
}


def principal_label(tenant: str, principal: str | None) -> UUID | None:
    return None if principal is None else label(tenant, PRINCIPAL, principal)


class SessionRepository(Repository):
    async def create(self, new: NewSession) -> Session | None:
        """None when the id is taken."""
        rows = await self.db.fetch(
            _CREATE,
            self.tenant,
            new.id,
            *_expiry_columns(new.expiry),
            *self._metadata_columns(new.metadata),
            new.allow_system_messages,
            new.compaction,
            new.forked_from,
        )
        return Session(*rows[0]) if rows else None

    async def find(self, session_id: str, *, lock: bool = False) -> Session | None:
        """The lock holds off appends until the transaction ends."""
        rows = await self.db.fetch(_LOCK if lock else _FIND, self.tenant, session_id)
        return Session(*rows[0]) if rows else None

    async def page(
        self,
        filters: list[tuple[str, str]],
        after: tuple[datetime, int] | None,
        limit: int,
        *,
        descending: bool,
    ) -> list[Session]:
        """Live sessions with all these metadata entries. Put the most selective one first."""
        created_at, key = after or (datetime.max if descending else datetime.min, 0)
        wanted = [[label(self.tenant, *entry) for entry in filters]] if filters else []
        query = _LIST[bool(filters), descending]
        rows = await self.db.fetch(query, self.tenant, created_at, key, limit, *wanted)
        return [Session(*row) for row in rows]

    async def set_expiry(self, key: int, expiry: Expiry) -> None:
        await self.db.fetch(sql("set_expiry"), key, *_expiry_columns(expiry))

    async def set_metadata(self, key: int, metadata: JsonObject) -> None:
        await self.db.fetch(sql("set_metadata"), key, *self._metadata_columns(metadata))

    async def set_allow_system_messages(self, key: int, allowed: bool) -> None:
        await self.db.fetch(sql("set_allow_system_messages"), key, allowed)

    async def set_policy(self, key: int, policy: bytes | None) -> None:
        await self.db.fetch(sql("set_policy"), key, policy)

    async def lock_expired(self, before: datetime | None, limit: int) -> list[tuple[int, int]]:
        """The key and version of each."""
        rows = await self.db.fetch(sql("lock_expired"), self.tenant, before, limit)
        return [(key, version) for key, version in rows]

    async def delete(self, locked_keys: list[int]) -> None:
        await self.db.fetch(sql("delete_sessions"), locked_keys, timeout=LONG_TIMEOUT_SECONDS)

    def _metadata_columns(self, metadata: JsonObject) -> tuple[bytes, list[UUID], UUID | None]:
        principal = principal_label(self.tenant, metadata.get(PRINCIPAL))
        return jsontext.dumps(metadata), labels(self.tenant, metadata), principal


def _expiry_columns(expiry: Expiry) -> tuple[int | None, int | None]:
    return expiry.seconds, expiry.seconds if expiry.idle else None

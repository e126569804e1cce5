"""Searches across sessions."""

from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct

from turnlog.domain.criteria import Criteria
from turnlog.domain.events import Event
from turnlog.store.conditions import Conditions
from turnlog.store.events import to_event
from turnlog.store.patterns import fetch_matches
from turnlog.store.repository import Repository
from turnlog.store.sessions import principal_label
from turnlog.store.statements import sql

_statement = lru_cache(maxsize=256)(sql)


class Place(NamedTuple):
    """Orders the events of several sessions."""

    timestamp: datetime
    key: int
    seq: int


class Hit(Struct):
    session_id: str
    key: int
    event: Event

    @property
    def place(self) -> Place:
        return Place(self.event.timestamp, self.key, self.event.seq)


class SearchRepository(Repository):
    async def page(
        self,
        principal: str,
        criteria: Criteria,
        after: Place | None,
        limit: int,
        *,
        descending: bool,
        bodies: bool = True,
        pattern_timeout: float | None = None,
    ) -> list[Hit]:
        """Matches in the principal's live sessions."""
        start = after or Place(datetime.max if descending else datetime.min, 0, 0)
        values: list[Any] = [self.tenant, principal_label(self.tenant, principal), *start, limit]
        conditions = Conditions(values)
        query = _statement(
            "search_events",
            on_text=conditions.on_text(criteria),
            on_event=conditions.on_event(criteria),
            on_pattern=conditions.on_pattern(criteria),
            body="e.body" if bodies else "''::bytea",
            beyond="<" if descending else ">",
            direction="DESC" if descending else "ASC",
        )
        rows = await fetch_matches(self.db, query, values, criteria, pattern_timeout)
        return [Hit(row[0], row[1], to_event(*row[2:])) for row in rows]

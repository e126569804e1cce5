"""Reads a stretch of a log or a view, filtered in SQL."""

from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct

from turnlog.domain.criteria import Criteria
from turnlog.domain.events import Excerpt
from turnlog.domain.outline import decode_outline
from turnlog.domain.view import OPEN_END, View
from turnlog.store.conditions import Conditions
from turnlog.store.events import to_event
from turnlog.store.patterns import fetch_matches
from turnlog.store.repository import Repository, multirange
from turnlog.store.statements import sql

# "messages" gives Excerpts, and the others Events: "outlines" without their bodies.
Detail = Literal["messages", "events", "outlines"]

_SELECTED: dict[Detail, str] = {
    "messages": "e.outline, e.body",
    "events": f"e.outline, e.body, {sql('details')}",
    "outlines": f"e.outline, ''::bytea, {sql('details')}",
}


class Selection(Struct):
    session_id: str
    detail: Detail
    criteria: Criteria | None = None
    view: View | None = None  # the whole log when absent
    messages_only: bool = False
    one_format: bool = False  # a log of mixed formats then reads as missing
    pattern_timeout: float | None = None


class Stretch(Struct):
    key: int
    version: int
    events: list[Any]  # by `Selection.detail`, in the order of their places


class ListRepository(Repository):
    async def read(
        self,
        selection: Selection,
        limit: int,
        *,
        first: int = -OPEN_END,
        last: int = OPEN_END,
        newest: bool = False,
    ) -> Stretch | None:
        """The oldest or newest matches between two places. None when the session is not live."""
        criteria, view = selection.criteria, selection.view
        values: list[Any] = [self.tenant, selection.session_id, first, last, limit]
        if view is not None:
            values += view.head, multirange(view.tail)
        where = " AND e.role IS NOT NULL" if selection.messages_only else ""
        if criteria is not None:
            conditions = Conditions(values)
            where += conditions.on_event(criteria)
            if criteria.searches_text:
                where += " AND " + sql("has_text", text=conditions.on_text(criteria))
        query = _query(selection.detail, view is not None, where, newest, selection.one_format)
        rows = await fetch_matches(self.db, query, values, criteria, selection.pattern_timeout)
        if not rows:
            return None
        stretch = Stretch(rows[0][0], rows[0][1], [])
        if rows[0][2] is None:
            return stretch
        if newest:
            rows.reverse()
        if selection.detail == "messages":
            stretch.events = [Excerpt(row[2], decode_outline(row[3]), row[4]) for row in rows]
        else:
            stretch.events = [to_event(*row[2:]) for row in rows]
        return stretch


@lru_cache(maxsize=256)
def _query(detail: Detail, in_view: bool, where: str, newest: bool, one_format: bool) -> str:
    events = sql(
        "from_view" if in_view else "from_log",
        selected=_SELECTED[detail],
        conditions=where,
        direction="DESC" if newest else "ASC",
    )
    guard = "AND s.format IS DISTINCT FROM 'mixed'" if one_format else ""
    return sql("read_events", events=events, guard=guard)

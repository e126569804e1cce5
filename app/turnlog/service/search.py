"""Searches all of one principal's sessions."""

from turnlog.domain.criteria import Criteria
from turnlog.service import cursors
from turnlog.service.context import Context
from turnlog.store.search import Hit, Place


async def search_events(
    ctx: Context,
    principal: str,
    criteria: Criteria,
    limit: int,
    cursor: str | None,
    *,
    descending: bool,
) -> tuple[list[Hit], str | None]:
    """A page of hits by timestamp, and the cursor of the next."""
    after = None
    if cursor:
        timestamp, (key, seq) = cursors.decode_timed(cursor, 2)
        after = Place(timestamp, key, seq)
    hits = await ctx.store.search.page(
        principal,
        criteria,
        after,
        limit + 1,
        descending=descending,
        pattern_timeout=ctx.settings.search_timeout_seconds,
    )
    more = len(hits) > limit
    return hits[:limit], cursors.encode_timed(*hits[limit - 1].place) if more else None

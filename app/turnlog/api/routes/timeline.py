"""A session at a glance, for charts and for telling its events apart."""

from typing import Annotated

from fastapi import Query
from pydantic import ConfigDict, Field

from turnlog.api.answers import Answer
from turnlog.api.call import Reader, SessionId
from turnlog.api.contract import OF_A_SESSION, declares, new_router
from turnlog.api.wire import Json
from turnlog.domain.fields import Input, Position
from turnlog.service import timeline

router = new_router("History")

SeqRange = Annotated[list[int], Field(min_length=2, max_length=2)]


class TimelineQuery(Input):
    model_config = ConfigDict(strict=False)

    at: Position | None = None
    """The version to describe in full: the current one when absent."""


class TimelinePoint(Answer):
    version: int
    tokens: int
    """Of the view at this version."""
    tokens_saved: int
    """By all the compactions that lead to this version."""
    mark: str | None
    """`COMPACTION` or `REWIND`, if the event at this version is one."""


class Timeline(Answer):
    version: int
    points: list[TimelinePoint]
    """Up to 200 evenly spread versions, and both sides of up to 200 compactions and rewinds."""
    at: TimelinePoint
    """The version that the other fields describe."""
    in_view: list[SeqRange]
    """The first and last `seq` of each run of events in the view."""
    set_aside: list[int]
    """The `seq` of the summary's messages, and of those that the compaction pinned."""
    rewound: list[SeqRange]
    """The first and last `seq` of each run of events that a rewind took back."""


_EMPTY = {"version": 0, "tokens": 0, "tokens_saved": 0, "mark": None}
_ASKED = _EMPTY | {"version": 1, "tokens": 9}
_EXAMPLE = {
    "version": 1,
    "points": [_EMPTY, _ASKED],
    "at": _ASKED,
    "in_view": [[1, 1]],
    "set_aside": [],
    "rewound": [],
}


@router.get("/sessions/{session_id}/timeline", **declares(Timeline, _EXAMPLE, *OF_A_SESSION))
async def read_timeline(
    call: Reader, session_id: SessionId, query: Annotated[TimelineQuery, Query()]
) -> Json:
    """The view's tokens over time, and where each event stands, without any message's text."""
    return Json(await timeline.read_timeline(call.ctx, session_id, query.at))

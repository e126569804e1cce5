"""How a session's view grew and shrank, and where each event stood at one version."""

from msgspec import Struct

from turnlog.domain.timeline import Savings, rewound, sample_versions
from turnlog.domain.view import Span, spans_of
from turnlog.errors import SessionNotFound
from turnlog.service.context import Context
from turnlog.service.views import take_snapshot


class Point(Struct):
    version: int
    tokens: int
    tokens_saved: int
    mark: str | None


class Timeline(Struct):
    version: int
    points: list[Point]
    at: Point
    in_view: list[Span]
    set_aside: list[int]
    rewound: list[Span]


async def read_timeline(ctx: Context, session_id: str, at: int | None) -> Timeline:
    then = await take_snapshot(ctx.store, session_id, at)
    now = then if at is None else await take_snapshot(ctx.store, session_id)
    marks = await ctx.store.timeline.marks(now.key, now.version)
    versions = sample_versions(now.version, marks)
    totals = await ctx.store.timeline.total_tokens(now.key, [*versions, then.version])
    if then.key != now.key or now.version not in totals:  # deleted meanwhile
        raise SessionNotFound(session_id)
    savings, types = Savings(marks), {mark.seq: mark.type for mark in marks}

    def point(version: int) -> Point:
        saved = savings.at(version)
        return Point(version, totals[version] - saved, saved, types.get(version))

    view = then.view
    return Timeline(
        now.version,
        [point(version) for version in versions],
        point(then.version),
        sorted([*spans_of(sorted(view.head)), *view.tail]),
        view.head[: view.set_aside],
        rewound(marks, view, then.version),
    )

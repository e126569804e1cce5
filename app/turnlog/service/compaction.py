"""Compacts a view: plan, summarize with nothing held, then write one boundary."""

from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from turnlog import jsontext, metrics
from turnlog.domain.compaction import Item, Plan, plan_compaction, tokens_of, turns_of
from turnlog.domain.events import COMPACTION, NewEvent
from turnlog.domain.intake import new_id, new_message
from turnlog.domain.policy import Compaction, Keep, OwnSummary, SummarizerOptions
from turnlog.domain.transcript import SHADOW_PROMPT
from turnlog.domain.view import Boundary
from turnlog.errors import InvalidRequest, SessionNotFound, SummarizerFailed
from turnlog.service.context import Context, compute
from turnlog.service.sessions import live
from turnlog.service.summaries import summarize, summarizer_for
from turnlog.service.views import check_version, read_pages, take_snapshot
from turnlog.store import Store
from turnlog.store.lists import Selection
from turnlog.store.views import Snapshot

_BYTES_PER_ITEM = 32  # planning an item takes about as long as parsing this much


class Outcome(Struct):
    outcome: str
    version: int
    covered_events: int = 0
    tokens_saved: int = 0

    def record(self, detail: str | None = None) -> bytes:
        """As a session's `last_compaction`."""
        fields = msgspec.structs.asdict(self)
        return msgspec.json.encode({**fields, "at": datetime.now(UTC), "detail": detail})


async def compact_session(
    ctx: Context, session_id: str, request: Compaction, *, by_policy: bool = False
) -> Outcome:
    try:
        outcome = await _compact(ctx, session_id, request, by_policy)
    except SummarizerFailed as error:
        metrics.COMPACTIONS.labels(error.code).inc()
        raise
    if not request.dry_run:
        metrics.COMPACTIONS.labels(outcome.outcome).inc()
    return outcome


async def _compact(ctx: Context, session_id: str, request: Compaction, by_policy: bool) -> Outcome:
    snapshot = await take_snapshot(ctx.store, session_id)
    options = request.summarizer or SummarizerOptions()
    if request.summarize:
        summarizer_for(ctx, options)
    own = request.summary
    if own is not None and _is_stale(own, snapshot):
        return Outcome("superseded", snapshot.version)
    size = snapshot.totals - snapshot.view.hidden
    if request.trigger is not None and not request.trigger.fires(size.turns, size.tokens):
        return Outcome("not_triggered", snapshot.version)
    if by_policy and request.keep and size.turns <= (request.keep.turns or -1):
        return Outcome("nothing_to_cover", snapshot.version)  # without reading one long turn

    view = await _read_view(ctx.store, session_id, snapshot)
    plan = await compute(
        len(view) * _BYTES_PER_ITEM,
        plan_compaction,
        view,
        request.keep or Keep(),
        new_summary=bool(request.summarize or own),
        unpin=set(request.unpin or ()),
        through_seq=own.through_seq if own else None,
    )
    if plan is None or (by_policy and _is_futile(plan, request, size.tokens)):
        return Outcome("nothing_to_cover", snapshot.version)

    text = own.text if own else None
    if request.summarize and not request.dry_run:
        text = await summarize(ctx, snapshot.key, plan, options)
        if text is None:
            return Outcome("declined", snapshot.version)
    boundary_id = new_id()
    summary: list[NewEvent] = []
    if text is not None:
        source = "caller" if own else "summarizer"
        summary = await compute(len(text), _summary, text, options, view[-1], boundary_id, source)
    saved = plan.covered_tokens - sum(event.tokens for event in summary)
    outcome = Outcome("compacted", snapshot.version, len(plan.covered), saved)
    if request.dry_run:
        return outcome
    return await _write(ctx, session_id, snapshot, plan, boundary_id, summary, outcome)


def _is_stale(own: OwnSummary, snapshot: Snapshot) -> bool:
    check_version("summary.based_on_version", own.based_on_version, snapshot.version)
    if own.through_seq > own.based_on_version:
        raise InvalidRequest("summary.through_seq: must not be after `based_on_version`.")
    return snapshot.view.mark > own.based_on_version


def _is_futile(plan: Plan, request: Compaction, view_tokens: int) -> bool:
    """A view that stays over its trigger is summarized again only for a good deal of new text."""
    earlier = tokens_of([item for item in plan.covered if item.outline.synthetic])
    if not (request.summarize and request.trigger and earlier):
        return False
    new = plan.covered_tokens - earlier
    stays_over = request.trigger.fires(turns_of(plan.preserved), view_tokens - new)
    return stays_over and not request.trigger.fires(2 * turns_of(plan.covered), 2 * new)


async def _read_view(store: Store, session_id: str, snapshot: Snapshot) -> list[Item]:
    view = snapshot.view
    selection = Selection(session_id, "outlines", view=view, messages_only=True)
    set_aside = set(view.head[: view.set_aside])
    return [
        Item(event.seq, event.id, event.outline, event.tokens, event.seq in set_aside)
        async for page in read_pages(store, selection, snapshot.key)
        for event in page
    ]


def _summary(
    text: str, options: SummarizerOptions, newest: Item, boundary_id: str, source: str
) -> list[NewEvent]:
    """A turn of two messages, in the format that the conversation is in."""
    metadata = jsontext.dumps({"compaction_id": boundary_id, "compaction_source": source})
    said = {"user": options.shadow_prompt or SHADOW_PROMPT, "assistant": text}
    return [
        new_message(
            new_id(),
            {"role": role, "content": content},
            newest.outline.format,
            metadata=metadata,
            synthetic=True,
        )
        for role, content in said.items()
    ]


async def _write(
    ctx: Context,
    session_id: str,
    planned: Snapshot,
    plan: Plan,
    boundary_id: str,
    summary: list[NewEvent],
    outcome: Outcome,
) -> Outcome:
    """Under the session's lock, so that no stream of appends can keep a summary from landing."""
    async with ctx.store.transaction() as store:
        session = await store.sessions.find(session_id, lock=True)
        if session is None:
            raise SessionNotFound(session_id)
        if session.key != planned.key:
            return Outcome("superseded", session.version)
        live(session, session_id)
        if (await take_snapshot(store, session_id)).view.mark != planned.view.mark:
            return Outcome("superseded", session.version)
        appended = Selection(session_id, "outlines", messages_only=True)
        pages = read_pages(store, appended, session.key, first=planned.version + 1)
        boundary = Boundary(
            [item.id for item in plan.pinned],
            [event.id for event in summary],
            [item.id for item in plan.preserved] + [e.id async for page in pages for e in page],
            outcome.covered_events,
            outcome.tokens_saved,
        )
        events = [NewEvent(boundary_id, COMPACTION, msgspec.json.encode(boundary)), *summary]
        await store.events.append(session_id, events, by_caller=False)
        await store.views.refresh(session.key)
        outcome.version = session.version + len(events)
        await store.leases.record(session.key, outcome.record())
    return outcome

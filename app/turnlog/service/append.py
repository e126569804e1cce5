"""Appends a batch. One statement does it; only when that refuses do we find out why."""

from contextlib import suppress

from turnlog.domain.batch import Append, Appended, Batch, Receipt, make_batch, same_content
from turnlog.domain.events import REWIND, NewEvent
from turnlog.domain.sessions import Session
from turnlog.domain.view import contains
from turnlog.errors import EventIdConflict, SystemMessageNotAllowed, Unavailable
from turnlog.service.context import Context, compute
from turnlog.service.policies import run_policy_if_due
from turnlog.service.sessions import live, new_session
from turnlog.store import Store
from turnlog.store.events import EventIdTaken, Written

_ATTEMPTS = 8  # each further one needs another writer to have come between two statements


async def prepare(
    ctx: Context, session_id: str, sent: Append, idempotency_key: str | None, size: int
) -> Batch:
    """`size` is that of the request, in bytes."""
    if sent.create is not None and (sent.create.metadata or sent.create.compaction):
        new_session(ctx, session_id, sent.create)  # refused alike whether or not it exists
    limit = ctx.settings.max_metadata_bytes
    return await compute(size, make_batch, session_id, sent, idempotency_key, limit)


async def append_events(ctx: Context, session_id: str, batch: Batch) -> Receipt:
    return (await append(ctx, session_id, batch))[1]


async def append(ctx: Context, session_id: str, batch: Batch) -> tuple[int, Receipt]:
    """The session's key too."""
    fresh, replays, missing = batch.events, dict[str, int](), False
    for _ in range(_ATTEMPTS):
        written, created = None, False
        with suppress(EventIdTaken):
            if fresh:
                written = await _write(ctx.store, session_id, batch, fresh)
            if written is None and batch.create is not None and (fresh or missing):
                written = await _create_and_write(ctx, session_id, batch)
                created = written is not None
        if written is not None:
            fresh, replays = (batch.events, {}) if created else (fresh, replays)
            run_policy_if_due(ctx, session_id, written, fresh)
            return written.key, _receipt(batch, replays, written.version, len(fresh), created)

        session = await ctx.store.sessions.find(session_id)
        if missing := session is None and batch.create is not None:
            await find_replays(ctx.store, None, batch)  # raises if another session has an id
            continue
        session = live(session, session_id)
        session.check_principal(batch.create.principal if batch.create else None)
        replays = await find_replays(ctx.store, session.key, batch)
        fresh = [event for event in batch.events if event.id not in replays]
        if replays and not fresh:
            version = max(session.version, *replays.values())
            return session.key, _receipt(batch, replays, version, 0, False)
        _check_guards(session, batch.expected_version, fresh)
        if not fresh:
            return session.key, Receipt(session.version, False, [])
    raise Unavailable("The session keeps changing under this append. Try again.")


async def _write(
    store: Store, session_id: str, batch: Batch, events: list[NewEvent]
) -> Written | None:
    principal = batch.create.principal if batch.create else None
    return await store.events.append(
        session_id, events, expected_version=batch.expected_version, principal=principal
    )


async def _create_and_write(ctx: Context, session_id: str, batch: Batch) -> Written | None:
    """Both or neither. None when the session exists."""
    assert batch.create is not None
    new = new_session(ctx, session_id, batch.create)
    async with ctx.store.transaction() as store:
        if (session := await store.sessions.create(new)) is None:
            return None
        _check_guards(session, batch.expected_version, batch.events)
        return await _write(store, session_id, batch, batch.events)


def _check_guards(session: Session, expected_version: int | None, events: list[NewEvent]) -> None:
    if not session.allow_system_messages and any(
        event.outline and event.outline.role == "system" for event in events
    ):
        raise SystemMessageNotAllowed
    session.check_expected(expected_version)


async def find_replays(store: Store, key: int | None, batch: Batch) -> dict[str, int]:
    """The `seq` of each event of the batch that the session holds already."""
    if not batch.named:
        return {}
    ids = [event.id for event in batch.events]
    stored = await store.events.find([*ids, batch.next_keyed_id] if batch.next_keyed_id else ids)
    keyed = [id in stored for id in ids if id in batch.keyed_ids]
    if (keyed and batch.next_keyed_id in stored) or any(keyed) != all(keyed or [False]):
        raise _key_reused()
    lineage = await store.views.lineage(key) if stored and key is not None else []
    replays: dict[str, int] = {}
    for event in batch.events:
        if event.id not in stored:
            continue
        owner, original = stored[event.id]
        if owner != key:
            raise _taken(event.id, "is in another session")
        if not await compute(len(event.body), same_content, event, original):
            if event.id in batch.keyed_ids:
                raise _key_reused()
            raise _taken(event.id, "is stored with other content")
        if event.type != REWIND and not contains(lineage, original.seq):
            raise _taken(event.id, "was rewound")
        replays[event.id] = original.seq
    return replays


def _key_reused() -> EventIdConflict:
    return EventIdConflict("This Idempotency-Key came with another request. Use a new key.")


def _taken(event_id: str, why: str) -> EventIdConflict:
    return EventIdConflict(f"Event {event_id!r} {why}. A new event needs a new id or key.")


def _receipt(
    batch: Batch, replays: dict[str, int], version: int, written: int, created: bool
) -> Receipt:
    seqs = iter(range(version - written + 1, version + 1))
    appended = [
        Appended(e.id, replays[e.id], True) if e.id in replays else Appended(e.id, next(seqs))
        for e in batch.events
    ]
    return Receipt(version, created, appended)

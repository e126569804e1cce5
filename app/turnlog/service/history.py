"""Rewinds a session, or forks it. Both show the view of an earlier version."""

from uuid import uuid4

import msgspec

from turnlog import jsontext
from turnlog.domain.batch import Appended, Batch, Receipt, keyed_id
from turnlog.domain.events import COMPACTION, REWIND, Event, NewEvent
from turnlog.domain.intake import encode_metadata, new_id
from turnlog.domain.sessions import Expiry, NewSession, Session, merge_metadata
from turnlog.domain.view import Boundary
from turnlog.errors import SessionNotFound
from turnlog.jsontext import JsonObject
from turnlog.service.append import find_replays
from turnlog.service.context import Context
from turnlog.service.sessions import get_session, insert_session
from turnlog.service.views import check_version
from turnlog.store import Store


async def rewind_event(store: Store, session: Session, id: str, to: int) -> NewEvent:
    """The event that takes `session` back to a version, running totals included."""
    check_version("to", to, session.version)
    then, now = [await store.views.totals(session.key, v) for v in (to, session.version)]
    return NewEvent(id, REWIND, jsontext.dumps({"to": to}), weight=then - now)


async def rewind_session(
    ctx: Context, session_id: str, to: int, expected_version: int | None, key: str | None
) -> Receipt:
    id = keyed_id(session_id, key, 0) if key else new_id()
    async with ctx.store.transaction() as store:
        session = await get_session(store, session_id, lock=True)
        event = await rewind_event(store, session, id, to)
        batch = Batch([event], named=bool(key), keyed_ids=frozenset([id]))
        if replays := await find_replays(store, session.key, batch):
            return Receipt(session.version, False, [Appended(id, replays[id], replayed=True)])
        session.check_expected(expected_version)
        await store.events.append(session_id, [event])
        await store.views.refresh(session.key)
    return Receipt(session.version + 1, False, [Appended(id, session.version + 1)])


async def fork_session(
    ctx: Context, session_id: str, at: int | None, fork_id: str | None, changes: JsonObject
) -> Session:
    async with ctx.store.transaction() as store:
        source = await get_session(store, session_id)
        version = source.version if at is None else at
        check_version("at", version, source.version)
        boundaries = [
            (seq, Boundary(**payload))
            for seq, payload in await store.views.marks(source.key, COMPACTION, version)
        ]
        if boundaries:  # a boundary and its summary are one step
            version = max(version, boundaries[-1][0] + len(boundaries[-1][1].summary))
        fork, _ = await insert_session(store, _new_fork(ctx, source, version, fork_id, changes))
        if version:
            prefix = f"{new_id()}-"
            renamed = await _rename(store, source.key, boundaries, prefix)
            if not await store.events.copy_log(source.key, fork.key, version, prefix, renamed):
                raise SessionNotFound(session_id)
            await store.views.refresh(fork.key)
            await store.transfer.narrow_format(fork.key)
        return await get_session(store, fork.id)


def _new_fork(
    ctx: Context, source: Session, version: int, fork_id: str | None, changes: JsonObject
) -> NewSession:
    metadata = merge_metadata(source, changes, may_change_principal=True)
    encode_metadata(metadata, ctx.settings.max_metadata_bytes)
    idle = source.idle_ttl_seconds or ctx.settings.default_ttl_seconds
    return NewSession(
        fork_id or str(uuid4()),
        Expiry(None) if source.expires_at is None else Expiry(idle, idle=True),
        metadata,
        source.allow_system_messages,
        source.compaction,
        jsontext.dumps({"session_id": source.id, "version": version}),
    )


async def _rename(
    store: Store, key: int, boundaries: list[tuple[int, Boundary]], prefix: str
) -> list[Event]:
    """The boundaries and summaries, naming the copies of the events that they named."""
    renamed: list[Event] = []
    for seq, boundary in boundaries:
        named = await store.views.named(key, boundary.named)
        copies = {id: f"{prefix}{item.seq}" for id, item in named.items()}
        step = await store.events.at(key, range(seq, seq + len(boundary.summary) + 1))
        for event in step.values():
            if event.type == COMPACTION:
                lists = (boundary.pinned, boundary.summary, boundary.preserved)
                pinned, summary, preserved = ([copies.get(id, id) for id in ids] for ids in lists)
                event.body = msgspec.json.encode(
                    msgspec.structs.replace(
                        boundary, pinned=pinned, summary=summary, preserved=preserved
                    )
                )
            else:
                metadata = jsontext.loads(event.metadata or "{}")
                event.metadata = jsontext.dumps(metadata | {"compaction_id": f"{prefix}{seq}"})
            renamed.append(event)
    return renamed

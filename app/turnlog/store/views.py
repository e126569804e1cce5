"""The view of a session at any version, and the end of it that a prompt is built from."""

from typing import Any, NamedTuple

from msgspec import Struct

from turnlog import jsontext
from turnlog.domain.compaction import Item, tokens_of, turns_of
from turnlog.domain.events import REWIND, Totals
from turnlog.domain.outline import decode_outline
from turnlog.domain.prompt.build import Window
from turnlog.domain.prompt.entry import Entry
from turnlog.domain.view import OPEN_END, Boundary, Span, View, after, lineage, spans_of
from turnlog.errors import SessionExpired
from turnlog.store.repository import Repository, multirange
from turnlog.store.statements import sql

_CURRENT, _WINDOW = sql("current_view"), sql("read_window")
_OWN_VIEW = (None,) * 5


class Snapshot(Struct, frozen=True):
    """A session at one version. The log never changes, so this stays true."""

    key: int
    version: int
    view: View
    totals: Totals


class Reach(NamedTuple):
    """How far back a window goes, in tokens."""

    lean: int
    whole: int  # tool outputs that start further back are read as stubs


class ViewRepository(Repository):
    async def current(self, session_id: str) -> Snapshot | None:
        rows = await self.db.fetch(_CURRENT, self.tenant, session_id)
        if not rows:
            return None
        key, version, expired, head, ranges, set_aside, boundary, mark, *sums = rows[0]
        if expired:
            raise SessionExpired(session_id)
        tail = [Span(r.lower, min(r.upper - 1, version)) for r in ranges if r.lower <= version]
        view = View(head, tail, set_aside, boundary, mark, Totals(*sums[:3]))
        return Snapshot(key, version, view, Totals(*sums[3:]))

    async def at(self, key: int, version: int) -> Snapshot:
        return Snapshot(
            key, version, await self._view(key, version), await self.totals(key, version)
        )

    async def refresh(self, key: int) -> None:
        """Run after a boundary or a rewind, in its transaction."""
        view = await self._view(key, OPEN_END)
        hidden = view.hidden
        await self.db.fetch(
            sql("save_view"),
            *(key, view.head, multirange(view.tail), view.set_aside, view.boundary, view.mark),
            *(hidden.messages, hidden.turns, hidden.tokens),
        )

    async def totals(self, key: int, version: int) -> Totals:
        rows = await self.db.fetch(sql("read_totals"), key, version)
        return Totals(*rows[0]) if rows else Totals()

    async def marks(self, key: int, type: str, version: int = OPEN_END) -> list[tuple[int, Any]]:
        """The `seq` and payload of each boundary or each rewind."""
        rows = await self.db.fetch(sql("read_marks"), key, type, version)
        return [(seq, jsontext.loads(body)) for seq, body in rows]

    async def lineage(self, key: int, version: int = OPEN_END) -> list[Span]:
        return lineage(await self._rewinds(key, version), version)

    async def named(self, key: int, ids: list[str]) -> dict[str, Item]:
        """Those of the ids that are messages of the session."""
        rows = await self.db.fetch(sql("read_named"), self.tenant, key, ids)
        return {
            id: Item(seq, id, decode_outline(outline), tokens)
            for id, seq, outline, tokens in rows
            if outline
        }

    async def _rewinds(self, key: int, version: int) -> list[tuple[int, int]]:
        return [(seq, payload["to"]) for seq, payload in await self.marks(key, REWIND, version)]

    async def _view(self, key: int, version: int) -> View:
        rewinds = await self._rewinds(key, version)
        spans = lineage(rewinds, version)
        last_rewind = rewinds[-1][0] if rewinds else 0
        rows = await self.db.fetch(sql("latest_boundary"), key, multirange(spans))
        if not rows:
            return View([], spans, mark=last_rewind)
        seq, boundary = rows[0][0], Boundary(**jsontext.loads(rows[0][1]))
        found = await self.named(key, boundary.named)
        items = [found[id] for id in boundary.named if id in found]  # none, if just deleted
        set_aside = len(boundary.pinned) + len(boundary.summary)
        # After a split turn, a long stretch of covered events follows its one or two user messages.
        head = [item.seq for item in items[: set_aside + 2]]
        tail = spans_of(item.seq for item in items[set_aside + 2 :])
        tail += after(spans, seq + len(boundary.summary))
        named = Totals(len(items), turns_of(items[set_aside:]), tokens_of(items))
        hidden = await self.totals(key, seq) - named
        return View(head, tail, set_aside, seq, max(seq, last_rewind), hidden)

    async def window(
        self, session_id: str, reach: Reach, at: Snapshot | None = None
    ) -> tuple[int, int, Window] | None:
        """The session's key and version, and the window."""
        given: tuple[Any, ...] = _OWN_VIEW
        if at is not None:
            given = (at.version, at.view.head, multirange(at.view.tail))
            given += (at.totals.tokens, at.totals.lean_tokens)
        rows = await self.db.fetch(_WINDOW, self.tenant, session_id, *reach, *given)
        if not rows:
            return None
        key, version, expired, messages, now, boundary, complete, *head = rows[0][-1]
        if expired:
            raise SessionExpired(session_id)
        if at is not None:
            messages, boundary = (at.totals - at.view.hidden).messages, at.view.boundary
        entries = [
            Entry(seq, decode_outline(outline), tokens, offset, body, is_stub is True)
            for seq, outline, tokens, offset, body, is_stub, _ in rows[1:]
        ]
        if head:
            places = {seq: place - len(head) for place, seq in enumerate(head)}
            entries.sort(key=lambda entry: places.get(entry.seq, entry.seq))
        return key, version, Window(entries, messages, now, boundary, bool(complete))

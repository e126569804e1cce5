"""Runs the recall tools. The session and the principal come from the caller, never the model."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from msgspec import Struct

from turnlog.domain.criteria import Criteria, storable
from turnlog.domain.events import Event
from turnlog.domain.recall import answers, sight
from turnlog.domain.recall.tools import CROSS_SESSION_SEARCH, PAGE_SIZE, Mistake, Read, Search, Tool
from turnlog.domain.sessions import Session
from turnlog.domain.turns import pair, round_starts
from turnlog.domain.view import Span, View, contains
from turnlog.errors import InvalidRequest
from turnlog.formats.neutral import Part
from turnlog.formats.text import searchable, words_of
from turnlog.service.context import Context, compute
from turnlog.service.views import read_stretch
from turnlog.store import Store
from turnlog.store.lists import Selection
from turnlog.store.search import Hit

_NEARBY_HITS = 50  # a session is read from its end, and only as far as these reach
_SORTED_HITS = 1_000  # each read across sessions goes through all of their texts
_LOOK_BACKS = (8, 1_000)  # how many messages are searched for a result's call: first, and at most


class ToolResult(Struct):
    content: str
    is_error: bool = False


async def run_tool(ctx: Context, session: Session, tool: Tool, arguments: Any) -> ToolResult:
    principal = session.principal if tool is CROSS_SESSION_SEARCH else None
    if tool is CROSS_SESSION_SEARCH and principal is None:
        raise InvalidRequest(f"{tool.name} needs a session with `metadata.principal_name`.")
    recall = _Recall(ctx.store, session)
    try:
        request = tool.read_arguments(arguments)
        if isinstance(request, Read):
            return ToolResult(await recall.read(request))
        return ToolResult(await recall.search(request, principal))
    except Mistake as mistake:
        return ToolResult(f"Error: {mistake}", is_error=True)


class _Recall:
    """One run of a tool."""

    def __init__(self, store: Store, session: Session) -> None:
        self._store, self._session = store, session
        self._lineages: dict[int, list[Span]] = {}

    async def read(self, request: Read) -> str:
        session = self._session
        event = (await self._store.events.at(session.key, [request.seq])).get(request.seq)
        if event is None:
            raise Mistake(f"seq: this conversation has no event {request.seq}.")
        hit = Hit(session.id, session.key, event)
        if not await self._is_visible(hit) or not (text := await self._text(hit, words_of)):
            raise Mistake(
                f"Event seq {request.seq} has no text that you can read. If it was a result of a "
                "search or of read_event, make that call again."
            )
        return answers.event_slice(event, text, request.offset)

    async def search(self, request: Search, principal: str | None) -> str:
        criteria = request.criteria
        hits = self._hits(criteria) if principal is None else self._hits_of(principal, criteria)
        citations: list[str] = []
        async for hit in hits:
            if await self._is_visible(hit) and (citation := await self._cite(hit, criteria)):
                citations.append(citation)
                if len(citations) > request.page * PAGE_SIZE:
                    break
        return answers.search_page(request, citations)

    async def _hits(self, criteria: Criteria) -> AsyncIterator[Hit]:
        """Newest first, without bodies."""
        id, key, last = self._session.id, self._session.key, self._session.version
        selection = Selection(id, "outlines", criteria)
        while True:
            found = await read_stretch(
                self._store, selection, key, _NEARBY_HITS, last=last, newest=True
            )
            for event in reversed(found.events):
                yield Hit(id, key, event)
            if len(found.events) < _NEARBY_HITS:
                return
            last = found.events[0].seq - 1

    async def _hits_of(self, principal: str, criteria: Criteria) -> AsyncIterator[Hit]:
        """Newest first, without bodies."""
        after = None
        while True:
            hits = await self._store.search.page(
                principal, criteria, after, _SORTED_HITS, descending=True, bodies=False
            )
            for hit in hits:
                yield hit
            if len(hits) < _SORTED_HITS:
                return
            after = hits[-1].place

    async def _cite(self, hit: Hit, criteria: Criteria) -> str | None:
        """None when only the tools' own calls and results match."""
        event = (await self._store.events.at(hit.key, [hit.event.seq])).get(hit.event.seq)
        if event is None:  # its session has just been deleted
            return None
        text = await self._text(Hit(hit.session_id, hit.key, event), searchable)
        passage = await compute(len(text), answers.find_passage, text, criteria)
        elsewhere = None if hit.key == self._session.key else hit.session_id
        return answers.cite(event, passage, elsewhere) if passage else None

    async def _is_visible(self, hit: Hit) -> bool:
        if not sight.is_conversation(hit.event.outline):
            return False
        return contains(await self._lineage(hit.key), hit.event.seq)

    async def _lineage(self, key: int) -> list[Span]:
        if key not in self._lineages:
            self._lineages[key] = await self._store.views.lineage(key)
        return self._lineages[key]

    async def _text(self, hit: Hit, spell: Callable[[list[Part]], str]) -> str:
        calls = await self._calls_answered(hit)
        own: dict[int, set[int]] = {}
        if calls:
            callers = await self._store.events.at(hit.key, {seq for seq, _ in calls.values()})
            for seq, caller in callers.items():
                own[seq] = await compute(len(caller.body), sight.own_calls, caller)
        own_results = {result for result, (seq, call) in calls.items() if call in own.get(seq, ())}
        return await compute(
            len(hit.event.body),
            lambda: storable(spell(sight.visible_parts(hit.event, own_results))),
        )

    async def _calls_answered(self, hit: Hit) -> dict[int, tuple[int, int]]:
        """By the number of each result in the event: the `seq` and number of its call."""
        assert hit.event.outline is not None
        unrewound = View([], await self._lineage(hit.key))
        selection = Selection(hit.session_id, "outlines", view=unrewound, messages_only=True)
        calls: dict[int, tuple[int, int]] = {}
        for limit in _LOOK_BACKS:
            if len(calls) == len(hit.event.outline.answers):
                break
            found = await self._store.lists.read(selection, limit, last=hit.event.seq, newest=True)
            events: list[Event] = found.events if found and found.key == hit.key else []
            outlines = [event.outline for event in events if event.outline]
            calls = {
                result: (events[caller].seq, call)
                for (index, result), (caller, call) in pair(
                    outlines, round_starts(outlines)
                ).items()
                if events[index].seq == hit.event.seq
            }
        return calls

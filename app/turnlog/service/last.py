"""`last=N`: the newest N matches, extended back to the start of the turn that they begin in."""

from bisect import bisect_right

from msgspec.structs import replace

from turnlog.domain.criteria import Criteria
from turnlog.domain.events import Excerpt
from turnlog.domain.outline import Outline
from turnlog.domain.turns import cut_places, pair, round_starts
from turnlog.service.views import read_pages, read_stretch
from turnlog.store import Store
from turnlog.store.lists import Selection, Stretch

_SPARE = 2  # enough to reach the start of most turns with the first statement
_LOOK_BACK = 1_000  # how many messages are searched for the call of a stray result
_NO_MESSAGE = Outline("system", "openai-chat")  # like an application event, it joins no turn


async def read_last(store: Store, selection: Selection, key: int | None, count: int) -> Stretch:
    criteria = selection.criteria
    plain = criteria is not None and (criteria.searches_text or not criteria.admits_user_messages)
    limit = count if plain else count + _SPARE
    stretch = await read_stretch(store, selection, key, limit, newest=True)
    events = stretch.events
    if len(events) <= count:
        return stretch
    exhausted = len(events) < limit
    reach = events[-count].place  # the window holds all from here on
    while True:
        outlines = _outlines(events)
        turns = cut_places(outlines).turns
        if found := bisect_right(turns, reach, key=lambda index: events[index].place):
            start = turns[found - 1]
            if exhausted or not _has_stray_result(outlines, start):
                break
            call = await _earlier_call(store, selection, stretch.key, events, start)
            if call is None:
                break
            reach = call
        earlier = [] if exhausted else await _back_to_user(store, selection, stretch.key, events)
        if not earlier:
            start = len(events) - count
            break
        events = earlier + events
    stretch.events = events[start:]
    return stretch


def _outlines(events: list[Excerpt]) -> list[Outline]:
    return [event.outline or _NO_MESSAGE for event in events]


def _has_stray_result(outlines: list[Outline], start: int) -> bool:
    results = sum([len(outline.answers) for outline in outlines[start:] if outline.answers])
    if not results:
        return False
    return results > sum(index >= start for index, _ in pair(outlines, round_starts(outlines)))


async def _earlier_call(
    store: Store, selection: Selection, key: int, events: list[Excerpt], start: int
) -> int | None:
    """The place of the first call before `events` that a result from `start` on answers."""
    outlines_only = replace(selection, detail="outlines", messages_only=True)
    before = events[0].place - 1
    found = await read_stretch(store, outlines_only, key, _LOOK_BACK, last=before, newest=True)
    earlier: list[Excerpt] = found.events
    outlines = _outlines(earlier + events)
    calls = [
        earlier[call].place
        for (result, _), (call, _) in pair(outlines, round_starts(outlines)).items()
        if call < len(earlier) <= result - start
    ]
    return min(calls, default=None)


async def _back_to_user(
    store: Store, selection: Selection, key: int, events: list[Excerpt]
) -> list[Excerpt]:
    """The matches before `events`, from the user message that precedes them."""
    before = events[0].place - 1
    criteria = (selection.criteria or Criteria()).model_copy(update={"role": ["user"]})
    users = replace(selection, detail="outlines", criteria=criteria)
    found = (await read_stretch(store, users, key, 1, last=before, newest=True)).events
    if not found:
        return []
    pages = read_pages(store, selection, key, first=found[0].place, last=before)
    return [event async for page in pages for event in page]

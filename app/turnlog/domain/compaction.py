"""The compaction plan: what a boundary pins, preserves and covers."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from itertools import accumulate

from msgspec import Struct

from turnlog.domain.outline import Outline
from turnlog.domain.policy import DEFAULT_KEEP_EVENTS, Keep
from turnlog.domain.turns import Places, cut_places, ends_turn
from turnlog.errors import InvalidRequest


class Item(Struct, frozen=True, gc=False):
    """A message of the view."""

    seq: int
    id: str
    outline: Outline
    tokens: int
    set_aside: bool = False  # an earlier boundary pinned it, or it is that boundary's summary


class Plan(Struct, frozen=True):
    pinned: list[Item]
    preserved: list[Item]
    covered: list[Item]
    covered_tokens: int


def tokens_of(items: Sequence[Item]) -> int:
    return sum([item.tokens for item in items])


def turns_of(items: Sequence[Item]) -> int:
    return sum([item.outline.opens_turn and not item.set_aside for item in items])


def plan_compaction(
    view: Sequence[Item],
    keep: Keep,
    *,
    new_summary: bool = False,
    unpin: Collection[str] = (),
    through_seq: int | None = None,
) -> Plan | None:
    """None when there is nothing to cover. With `through_seq`, the caller has chosen the cut."""
    systems = [item for item in view if item.outline.is_instructions]
    summary = [item for item in view if item.outline.synthetic]
    rest = [item for item in view if not (item.outline.is_instructions or item.outline.synthetic)]
    aside = [item for item in rest if item.set_aside]
    body = [item for item in rest if not item.set_aside]
    if not summary:  # what follows a summary belongs to its turn
        first_user = next((i for i, item in enumerate(body) if item.outline.opens_turn), 0)
        opening = first_user if first_user in cut_places([i.outline for i in body]).turns else 0
        aside, body = aside + body[:opening], body[opening:]

    def stays(item: Item) -> bool:
        return item.outline.pinned and item.id not in unpin

    pinned = [item for item in systems[-1:] + aside if item.id not in unpin]
    replaced = new_summary or any(item.id in unpin for item in summary)
    old_summary = [] if replaced else summary
    places = cut_places([item.outline for item in body])
    # After a split, the newest turn's user message stays ahead of the rounds that remain.
    newest_turn = places.turns[-1] if places.turns else len(body)

    if through_seq is not None:
        cut, opener = _cut_after(through_seq, body, places), []
    else:
        fixed = tokens_of(pinned + old_summary)
        candidates = places.turns
        if keep.split_turn:
            candidates = candidates + [place for place in places.rounds if place > newest_turn]
        weights = [0 if stays(item) else item.tokens for item in body]
        cut = _cut_by_window(body, keep, places, candidates, weights, fixed)
        # A user message between a call and its result starts no turn, but may be the newest.
        users = [item for item in body[newest_turn:] if item.outline.opens_turn]
        opener = [item for item in users[:1] + users[1:][-1:] if item.seq < body[cut].seq]

    passed = [item for item in body[:cut] if item not in opener]
    covered = [item for item in systems[-1:] + aside if item.id in unpin]
    covered += [item for item in passed if not stays(item)]
    if not passed or not covered:
        return None
    pinned += [item for item in passed if stays(item)] + old_summary
    covered = (summary if replaced else []) + covered + systems[:-1]
    return Plan(pinned, opener + body[cut:], covered, tokens_of(covered))


def _cut_by_window(
    body: list[Item],
    keep: Keep,
    places: Places,
    candidates: list[int],
    weights: list[int],
    fixed: int,
) -> int:
    if keep.turns is not None:
        turns = [index for index, item in enumerate(body) if item.outline.opens_turn]
        start = turns[-keep.turns] if len(turns) >= keep.turns else 0
    elif keep.tokens is not None:
        if keep.split_turn and places.turns:
            weights[places.turns[-1]] = 0
        excess = fixed + tokens_of(body) - keep.tokens
        start = bisect_left(list(accumulate(weights, initial=0)), excess)
    else:
        start = len(body) - (keep.events or DEFAULT_KEEP_EVENTS)
    if start <= 0 or not candidates:
        return 0
    return candidates[min(bisect_left(candidates, start), len(candidates) - 1)]


def _cut_after(seq: int, body: list[Item], places: Places) -> int:
    cut = next((index + 1 for index, item in enumerate(body) if item.seq == seq), None)
    if cut is None or not (
        cut in places.turns or (cut == len(body) and ends_turn(body[-1].outline))
    ):
        ends = [str(body[place - 1].seq) for place in places.turns if place][-3:]
        hint = f" Turns end at {', '.join(ends)}." if ends else ""
        raise InvalidRequest(f"summary.through_seq: event {seq} ends no turn of the view.{hint}")
    return cut

"""Gives every call one result, right behind it, under an id that the provider takes."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

from turnlog.domain.prompt.entry import Entry
from turnlog.domain.prompt.outputs import clear_outputs
from turnlog.domain.prompt.reasoning import drop_reasoning
from turnlog.domain.turns import Slot, pair, round_starts
from turnlog.formats.codec import Codec
from turnlog.formats.neutral import CUSTOM_TOOL, FUNCTION, Call, Part, Result, Text
from turnlog.formats.tokens import FRAME, count, parts_tokens

UNKNOWN_OUTCOME = (
    "No result was recorded for this call, so its outcome is unknown. It may or may not have run."
)
_FOLLOW_UP = "A further result of an earlier tool call:"


def arrange(entries: list[Entry], target: Codec, *, drop_unanswered: bool) -> list[Entry]:
    """Rounds that are in order pass through. The others are taken apart and put together."""
    outlines = [entry.outline for entry in entries]
    linked = [index for index, outline in enumerate(outlines) if outline.calls or outline.answers]
    if not linked:
        return entries
    starts = round_starts(outlines)
    answered = pair(outlines, starts)
    first_result = {call: result for result, call in reversed(answered.items())}
    round_of = {index: bisect_right(starts, index) for index in linked}

    broken: set[int] = set()
    for index in linked:
        outline, here = outlines[index], round_of[index]
        for number in range(len(outline.calls)):
            result = first_result.get((index, number))
            if result is None or round_of[result[0]] != here:
                broken.update((here, round_of[result[0]] if result else here))
        for number in range(len(outline.answers)):
            call = answered.get((index, number))
            follows_up = call is not None and first_result[call] != (index, number)
            if call is None or (follows_up and not target.accepts_interim_results):
                broken.add(here)
        # Whatever is not a result has to come after the last one.
        holds_more = outline.mixed or entries[index].draft is not None
        if outline.answers and holds_more and index + 1 in round_of and outlines[index + 1].answers:
            broken.add(here)
    if not broken:
        return entries

    replies: dict[int, list[Entry]] = defaultdict(list)
    results: dict[int, list[Entry]] = defaultdict(list)
    stand_ins: dict[int, list[Entry]] = defaultdict(list)
    others: dict[int, list[Entry]] = defaultdict(list)
    for index, entry in enumerate(entries):
        here = bisect_right(starts, index)
        if here not in broken or entry.outline.role in ("user", "assistant"):
            replies[here].append(entry)
            calls = range(len(entry.outline.calls))
            if open_calls := [n for n in calls if (index, n) not in first_result]:
                stand_ins[here] += _settle(entry, open_calls, drop_unanswered)
            continue
        for number, piece in enumerate(_take_apart(entry)):
            call = answered.get((index, number))
            if not piece.outline.answers:
                others[here].append(piece)
            elif call is None:
                piece.drop("orphan_result")
                others[here].append(piece)
            elif first_result[call] != (index, number):
                others[here].append(_as_text(piece))
            else:
                if round_of[call[0]] != here or any(not e.dropped for e in others[here]):
                    piece.note("moved_result")
                results[round_of[call[0]]].append(piece)

    arranged: list[Entry] = []
    for here in range(len(starts) + 1):
        if any(entry.dropped and entry.outline.item_id for entry in replies[here]):
            drop_reasoning(replies[here])  # it is valid only with the item that followed it
        arranged += replies[here] + results[here] + stand_ins[here] + others[here]
    return arranged


def _take_apart(entry: Entry) -> list[Entry]:
    """One piece for each result, then one for all else."""
    if not entry.outline.answers:
        return [entry]
    message = entry.open()
    rest: list[Part] = [part for part in message.parts if not isinstance(part, Result)]
    vendor = entry.codec.vendor
    pieces = [
        entry.piece([r], FRAME + (r.tokens if r.editable else parts_tokens(r.content, vendor)))
        for r in message.results()
    ]
    if rest:
        pieces.append(entry.piece(rest, 0))
    pieces[-1].tokens += entry.tokens - sum([piece.tokens for piece in pieces])
    for piece in pieces:
        piece.repairs = entry.repairs
    return pieces


def _as_text(piece: Entry) -> Entry:
    """A second result for one call, where the provider takes only one."""
    if piece.is_stub:
        clear_outputs(piece)
    text = piece.piece([Text(_FOLLOW_UP), *piece.open().results()[0].content], piece.tokens)
    text.tokens += count(_FOLLOW_UP)
    text.repairs = (*piece.repairs, "follow_up_result")
    return text


def _settle(entry: Entry, open_calls: list[int], drop: bool) -> list[Entry]:
    """Stand-in results for unanswered calls. A call whose result cannot be text is dropped."""
    calls = entry.open().calls()
    stand_ins: list[Entry] = []
    unwanted: list[Call] = []
    for call in (calls[number] for number in open_calls):
        if drop or call.kind not in (FUNCTION, CUSTOM_TOOL):
            unwanted.append(call)
            continue
        result = Result(call.id, [Text(UNKNOWN_OUTCOME)], is_error=True, kind=call.kind)
        stand_ins.append(entry.piece([result], 2 * FRAME + count(UNKNOWN_OUTCOME)))
    entry.note("unanswered_call")
    if unwanted:
        entry.remove_parts(unwanted, "unanswered_call")
    return stand_ins


def drop_parted_follow_ups(entries: list[Entry]) -> None:
    """Further results of a running call stand apart from it, so a cut can leave them alone."""
    entries = [entry for entry in entries if not entry.dropped]
    outlines = [entry.outline for entry in entries]
    answered = pair(outlines, round_starts(outlines))
    for index, entry in enumerate(entries):
        numbers = range(len(entry.outline.answers))
        if parted := [number for number in numbers if (index, number) not in answered]:
            results = entry.open().results()
            entry.remove_parts([results[number] for number in parted], "orphan_result")


def rename_calls(entries: list[Entry], target: Codec) -> None:
    """Replace blank, ill-formed and repeated ids, in a call and in its results."""
    ids = [call_id for entry in entries for call_id in entry.outline.calls]
    taken = set(ids)
    if len(taken) == len(ids) and all(map(target.call_id.fullmatch, ids)):
        return
    outlines = [entry.outline for entry in entries]
    renamed: dict[Slot, str] = {}
    seen: set[str] = set()
    for index, entry in enumerate(entries):
        for number, call_id in enumerate(entry.outline.calls):
            if call_id in seen or not target.call_id.fullmatch(call_id):
                call_id = f"call_{entry.seq}_{number}"
                while call_id in taken:
                    call_id += "x"
                renamed[index, number] = call_id
            seen.add(call_id)
    answered = pair(outlines, round_starts(outlines))
    renamed |= {result: renamed[call] for result, call in answered.items() if call in renamed}
    for index in {index for index, _ in renamed}:
        message = entries[index].open()
        parts: Sequence[Call | Result] = message.calls() or message.results()
        for number, part in enumerate(parts):
            part.id = renamed.get((index, number), part.id)
        entries[index].note("rewritten_call_id")

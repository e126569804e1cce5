"""Builds a prompt: mend each message, pair calls with results, fit, and write."""

from functools import partial
from typing import Annotated, Literal, NamedTuple

from msgspec import Struct
from pydantic import Field

from turnlog.domain.fields import FreeObject, Input, Position, Size
from turnlog.domain.prompt import finishing, outputs, reasoning
from turnlog.domain.prompt.entry import LANDMARK, Entry
from turnlog.domain.prompt.fitting import WHOLE, Cut, Fitter
from turnlog.domain.prompt.hosted import resolve_hosted_calls
from turnlog.domain.prompt.pairing import arrange, drop_parted_follow_ups, rename_calls
from turnlog.domain.prompt.system import REQUEST_SEQ, note_moved_system, system_entries
from turnlog.errors import PromptTooLarge
from turnlog.formats import CODECS, DEFAULT_FORMAT
from turnlog.formats.codec import Codec
from turnlog.formats.neutral import Format

_REQUEST_TOKENS = 3  # what a provider adds to start the reply
_SCALE_UNIT = 10_000  # whole numbers, so that rounding cannot carry a prompt past its budget


class PromptOptions(Input):
    system: str | list[FreeObject] | None = None
    """Comes first, and is not stored: a string, or Anthropic text blocks."""
    token_budget: Size | None = None
    """TURNLOG_TOKEN_BUDGET when absent."""
    output_format: Format | None = None
    """When absent, the request's `format`, else that of the newest message."""
    unanswered_calls: Literal["stand_in", "drop"] | None = None
    """A call without a result gets a stand-in result, unless this is `drop`."""
    reasoning: Literal["auto", "keep", "drop"] | None = None
    """`auto`, the default, sends signed reasoning only while its signature holds."""
    token_scale: Annotated[float, Field(ge=0.1, le=10)] | None = None
    """Multiplies token counts: 1.25 for `anthropic`, else 1."""
    at: Position | None = None
    """The prompt as it was at this version. Excludes appending."""


class Window(Struct):
    """The end of a view, behind the landmarks from before it: all that a prompt can hold."""

    entries: list[Entry]
    messages: int  # in the whole view
    now: int  # the running total of tokens
    boundary: int  # the `seq` of the view's compaction, or 0
    complete: bool


class Repair(NamedTuple):
    kind: str
    seq: int


class Prompt(Struct):
    format: Format
    messages: list[bytes]
    system: bytes | None
    tokens: int
    token_budget: int
    omitted_events: int
    repairs: list[Repair]


class OutputsNeeded(Exception):
    """The prompt holds tool outputs that were read as stubs, from this offset on."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


def build_prompt(
    window: Window, options: PromptOptions, format: Format | None, budget: int
) -> Prompt:
    """Uses up the window. Raises WindowTooShort or OutputsNeeded if more has to be read."""
    read = window.entries
    target = CODECS[format or (read[-1].outline.format if read else DEFAULT_FORMAT)]
    signed = target.signs_history and options.reasoning in (None, "auto")
    system = system_entries(options.system, read, target)
    arranged = _repair(window, options, target, signed)
    entries = [entry for entry in arranged if not entry.dropped]

    scale = round((options.token_scale or target.token_scale) * _SCALE_UNIT)
    fixed = _REQUEST_TOKENS + sum([entry.tokens for entry in system])
    room = budget * _SCALE_UNIT // scale - fixed
    opening = partial(finishing.opening_tokens, entries) if target.opens_with_user else None
    fitter = Fitter(
        entries, room, complete=window.complete, sheds_reasoning=signed, opening=opening
    )
    cut = fitter.choose(len(entries), window.now)
    newest = entries[fitter.newest_round(len(entries)) :]
    excess = fitter.cost(cut, len(entries)) - room
    if excess > 0 and (over := excess - outputs.most_to_cut(newest)) > 0:
        raise PromptTooLarge(_scaled(fixed + room + over, scale), budget)

    kept = [entries[index] for index in fitter.staying(cut.start, len(entries))]
    kept += entries[cut.start :]
    _shrink(entries, cut, fitter, signed)
    if excess > 0:
        outputs.cut_outputs(newest, excess)
    sent = _finish(system, kept, target)
    note_moved_system(system, read, sent)

    accounted = system + kept + _dropped_within(read, arranged, entries, cut.start)
    seqs = {entry.seq for entry in accounted}
    seqs.discard(REQUEST_SEQ)
    repairs = {Repair(kind, e.seq) for e in accounted if e.repairs and e.seq for kind in e.repairs}
    return Prompt(
        target.name,
        finishing.write_messages(sent if target.system_apart else system + sent, target),
        finishing.write_system(system, target) if target.system_apart else None,
        _scaled(fixed + sum([entry.tokens for entry in sent]), scale),
        budget,
        window.messages - len(seqs),
        sorted(repairs, key=lambda repair: (repair.seq, repair.kind)),
    )


def _dropped_within(
    read: list[Entry], arranged: list[Entry], entries: list[Entry], start: int
) -> list[Entry]:
    """What a repair took out. Before the cut it would have gone anyway, and is no repair."""
    first = entries[start].seq if start else 0
    dropped = [entry for entry in read if entry.dropped and entry.outline.is_instructions]
    if len(arranged) > len(entries):
        dropped += [entry for entry in arranged if entry.dropped]
    for entry in entries[:start]:
        if entry.seq > first and entry.outline.answers:  # it came late, and went with its call
            entry.repairs = ("orphan_result",)
            dropped.append(entry)
    return [entry for entry in dropped if entry.seq >= first]


def _scaled(tokens: int, scale: int) -> int:
    return -(-tokens * scale // _SCALE_UNIT)


def _repair(window: Window, options: PromptOptions, target: Codec, signed: bool) -> list[Entry]:
    """Every entry but the system text, valid as a whole once those marked `dropped` are gone."""
    asked = reasoning.asked_at(window.entries) if signed else {}
    entries = [e for e in window.entries if e.outline.role != "system" or e.outline.opaque]
    name = target.name
    to_mend = [e for e in entries if e.outline.flawed or e.outline.format != name]
    for entry in to_mend:
        entry.mend(target)
    if target.system_apart:
        for entry in [entry for entry in entries if entry.outline.role == "system"]:
            entry.drop("unconvertible")
    if options.reasoning == "drop":
        reasoning.drop_reasoning(entries)
    if dropped := [entry for entry in entries if entry.dropped]:
        entries = [entry for entry in entries if not entry.dropped]
    entries = arrange(entries, target, drop_unanswered=options.unanswered_calls == "drop")
    if any(entry.outline.reasoning for entry in entries):
        reasoning.drop_lone_reasoning(entries)
        # A signature binds the system text and all messages before it, as they were then.
        rewrites = [e.seq for e in window.entries if e.outline.is_instructions]
        rewrites += [e.seq for e in entries if "moved_result" in e.repairs]
        rewritten = max([window.boundary, *rewrites])
        reasoning.drop_reasoning([e for e in entries if asked.get(e.seq, rewritten) < rewritten])
    return entries + dropped


def _shrink(entries: list[Entry], cut: Cut, fitter: Fitter, signed: bool) -> None:
    whole = entries[max(cut) :]
    if stubs := [entry.offset for entry in whole if entry.is_stub and entry.outline.saving]:
        raise OutputsNeeded(min(stubs))
    if signed and cut != WHOLE:
        reasoning.drop_reasoning(entries[cut.start : _signed_from(entries, cut, fitter)])
    for entry in entries[cut.start : cut.clear]:
        if entry.outline.saving:
            outputs.clear_outputs(entry)


def _signed_from(entries: list[Entry], cut: Cut, fitter: Fitter) -> int:
    """Where the replies start that were written against a prompt with this same cut."""
    for index in range(len(entries) - 1, max(cut) - 1, -1):
        if entries[index].outline.reasoning:
            reply = fitter.newest_round(index + 1)
            offset = entries[reply].offset
            if offset == LANDMARK or fitter.choose(reply, offset) != cut:
                return index + 1
    return max(cut)


def _finish(system: list[Entry], kept: list[Entry], target: Codec) -> list[Entry]:
    """These rules depend on where the prompt starts. They add no token that was not counted."""
    reasoning.resolve_repeated_items(kept)
    resolve_hosted_calls([entry for entry in kept if not entry.dropped])
    if target.accepts_interim_results:
        drop_parted_follow_ups(kept)
    sent = [entry for entry in kept if not entry.dropped]
    if target.opens_with_user and finishing.opening_tokens(sent):
        sent.insert(0, finishing.opening(sent[0]))
    rename_calls(sent, target)
    if target.max_cache_markers is not None:
        finishing.limit_cache_markers(system, sent, target.max_cache_markers)
    if not target.accepts_blank_text:
        finishing.trim_final_reply(sent)
    return sent

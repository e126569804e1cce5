"""The rules that concern a prompt as a whole, and its bytes."""

from itertools import takewhile

from turnlog import jsontext
from turnlog.domain.prompt.entry import Entry
from turnlog.formats.codec import Codec
from turnlog.formats.mending import write_all
from turnlog.formats.neutral import Message, Part, Text, walk

_OPENING = "(The start of this conversation is not shown.)"
_OPENING_TOKENS = 16


def opening_tokens(entries: list[Entry], start: int = 0) -> int:
    """What `opening` takes, if the entries from `start` on begin with more than a greeting."""
    rest = (entries[index] for index in range(start, len(entries)))
    leading = takewhile(lambda entry: entry.outline.role == "assistant", rest)
    return _OPENING_TOKENS if any(map(_is_more_than_text, leading)) else 0


def _is_more_than_text(entry: Entry) -> bool:
    outline = entry.outline
    return bool(outline.calls or outline.reasoning or outline.has_unknown)


def opening(first: Entry) -> Entry:
    """A user message for a prompt that has none before its first call."""
    entry = first.piece([Text(_OPENING)], _OPENING_TOKENS)
    first.note("missing_user_message")
    return entry


def limit_cache_markers(system: list[Entry], entries: list[Entry], limit: int) -> None:
    """Stored markers pile up. Those in the system text stay, and the newest of the rest."""
    markers = [
        (entry, part.raw)
        for entry in (*system, *entries)
        if entry.outline.cache_marked and not entry.dropped
        for part in walk(entry.open().parts)
        if part.raw and part.raw.get("cache_control")
    ]
    in_system = min(sum(entry.outline.role == "system" for entry, _ in markers), limit)
    surplus = slice(in_system, in_system + max(len(markers) - limit, 0))
    for entry, block in markers[surplus]:
        del block["cache_control"]
        entry.note("cache_control")
    del markers[surplus]
    after_short = False
    for entry, block in markers:  # a long-lived marker may not follow a short-lived one
        marker = block["cache_control"]
        if not isinstance(marker, dict) or marker.get("ttl") != "1h":
            after_short = True
        elif after_short:
            del marker["ttl"]
            entry.note("cache_control")


def trim_final_reply(entries: list[Entry]) -> None:
    """The model would continue a final assistant message, which may not end in white space."""
    if not entries or entries[-1].outline.role != "assistant":
        return
    last = entries[-1]
    parts = last.open().parts
    while isinstance(text := parts[-1], Text) and text.text[-1:].isspace():
        last.note("trailing_whitespace")
        text.text = text.text.rstrip()
        if not text.text:
            parts.pop()


def write_messages(entries: list[Entry], target: Codec) -> list[bytes]:
    return write_all(
        [entry.body if entry.draft is None else entry.draft for entry in entries], target
    )


def write_system(system: list[Entry], target: Codec) -> bytes | None:
    """The system text as a field of the request: a string, unless it was given as blocks."""
    parts: list[Part] = [part for entry in system for part in entry.open().parts]
    if not parts:
        return None
    if all(part.raw is None for part in parts):
        parts = [Text("\n\n".join(part.text for part in parts if isinstance(part, Text)))]
    return jsontext.dumps_well_formed(target.write(Message("system", parts))[0]["content"])

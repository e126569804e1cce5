"""The system text: the request's, then the latest stored one."""

from functools import lru_cache
from itertools import takewhile

from turnlog import jsontext
from turnlog.domain.events import NewEvent
from turnlog.domain.intake import new_message
from turnlog.domain.prompt.entry import LANDMARK, Entry
from turnlog.errors import InvalidRequest
from turnlog.formats.codec import Codec
from turnlog.formats.neutral import Format, Text, text_of
from turnlog.jsontext import JsonObject

REQUEST_SEQ = 0
_CACHED_CHARS = 100_000


def system_entries(
    sent: str | list[JsonObject] | None, entries: list[Entry], target: Codec
) -> list[Entry]:
    """Marks the stored system messages among `entries` that are not sent."""
    system = [_request_entry(sent, target)] if sent else []
    if stored := [
        entry for entry in entries if entry.outline.role == "system" and not entry.outline.opaque
    ]:
        for older in stored[:-1]:
            older.drop("superseded_system")
        latest = stored[-1]
        if system and _text(system[0]) == _text(latest):
            latest.dropped = True
        else:
            system.append(latest)
    for entry in system:
        if entry.outline.flawed or entry.outline.format != target.name:
            entry.mend(target)
        parts = entry.open().parts if target.system_apart else []
        if not_text := [part for part in parts if not isinstance(part, Text)]:
            entry.remove_parts(not_text, "unconvertible")
    return [entry for entry in system if not entry.dropped]


def note_moved_system(system: list[Entry], read: list[Entry], sent: list[Entry]) -> None:
    if system and (stored := system[-1]).seq != REQUEST_SEQ:
        ahead = {entry.seq for entry in takewhile(lambda entry: entry is not stored, read)}
        if any(entry.seq in ahead for entry in sent):
            stored.note("moved_system")


def _text(entry: Entry) -> str:
    return text_of(entry.codec.read(jsontext.loads(entry.body)).parts)


def _request_entry(sent: str | list[JsonObject], target: Codec) -> Entry:
    if isinstance(sent, str):
        count = _count_once if len(sent) <= _CACHED_CHARS else _count
        event = count(sent, target.name)
    elif all(block.get("type") == "text" and isinstance(block.get("text"), str) for block in sent):
        event = _count(sent, "anthropic")
    else:
        raise InvalidRequest('system: send a string, or a list of {"type": "text", "text": …}.')
    assert event.outline is not None
    return Entry(REQUEST_SEQ, event.outline, event.tokens, LANDMARK, event.body)


def _count(content: str | list[JsonObject], format: Format) -> NewEvent:
    return new_message("", {"role": "system", "content": content}, format)


# An agent sends the same long text with every call.
_count_once = lru_cache(maxsize=64)(_count)

"""The words in a message, apart from its JSON keys, ids and base64."""

import json
import re
from collections.abc import Iterator
from typing import Any

from turnlog.formats.neutral import FUNCTION, Call, Other, Part, Result, Text

_BASE64 = re.compile(r"(data:[^,]{0,100},)?[A-Za-z0-9+/=_-]{200,}")
_INLINE_MEDIA = re.compile(r"data:[\w.+/;=-]{1,100};base64,[A-Za-z0-9+/=]+")
_ESCAPES = re.compile(r"\\\\|((?:\\u(?!00[0-7])[0-9a-fA-F]{4})+)")
_BOOKKEEPING = {"type", "id", "call_id", "tool_use_id", "status", "role", "execution"}


def leaves(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each string and number in a JSON value, with the key that it stands under."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from leaves(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from leaves(inner, key)
    elif value is not None and not isinstance(value, bool):
        yield key, str(value)


def is_base64(text: str) -> bool:
    return _BASE64.fullmatch(text) is not None


def words(part: Part) -> str:
    """What a part says: its text, a call's arguments or a result's output."""
    match part:
        case Text():
            return _INLINE_MEDIA.sub("[media]", part.text) if ";base64," in part.text else part.text
        case Result():
            return _unescaped(words_of(part.content))
        case Call():
            arguments = part.arguments_object()
            if arguments is None:
                return part.arguments_text() if part.arguments else ""
            return _values(arguments, bookkeeping=part.kind != FUNCTION)
        case Other():
            return _values(part.raw, bookkeeping=True)
    return ""


def words_of(parts: list[Part]) -> str:
    return "\n".join(filter(None, map(words, parts)))


def _unescaped(output: str) -> str:
    """Tools often answer in JSON that spells every letter beyond ASCII as an escape."""
    if not output.startswith(("{", "[", '"')) or "\\u" not in output:
        return output
    return _ESCAPES.sub(lambda run: json.loads(f'"{run[1]}"') if run[1] else run[0], output)


def _values(value: Any, *, bookkeeping: bool) -> str:
    return "\n".join(
        words(Text(text))
        for key, text in leaves(value)
        if not is_base64(text) and not (bookkeeping and key in _BOOKKEEPING)
    )

"""Turns what a caller sent into events for the log: all that is ever counted is counted here."""

from datetime import datetime

from uuid_utils import uuid7

from turnlog import jsontext
from turnlog.domain.criteria import fold, storable
from turnlog.domain.events import MESSAGE, EventInput, NewEvent, Totals
from turnlog.domain.outline import Outline, outline_of
from turnlog.domain.signature import signature
from turnlog.errors import InvalidRequest, TooLarge
from turnlog.formats import CODECS, read_new
from turnlog.formats.codec import Codec
from turnlog.formats.mending import Mending, is_empty
from turnlog.formats.neutral import Format, Message, Reasoning, Result
from turnlog.formats.text import searchable
from turnlog.formats.tokens import FRAME, json_tokens, part_tokens
from turnlog.jsontext import JsonObject


def new_id() -> str:
    """Time-ordered, so that the index on ids grows at one end."""
    return str(uuid7())


def encode_metadata(metadata: JsonObject, max_bytes: int) -> bytes:
    data = jsontext.dumps(metadata)
    if len(data) > max_bytes:
        raise TooLarge(f"`metadata` is over {max_bytes} bytes (TURNLOG_MAX_METADATA_BYTES).")
    return data


def new_event(sent: EventInput, id: str, format: Format, max_metadata_bytes: int) -> NewEvent:
    metadata = encode_metadata(sent.metadata, max_metadata_bytes) if sent.metadata else None
    if sent.message is None:
        event = NewEvent(id, sent.type or MESSAGE, jsontext.dumps(sent.payload))
        event.timestamp, event.metadata = sent.timestamp, metadata
    else:
        event = new_message(
            id, sent.message, format, sent.timestamp, metadata, pinned=bool(sent.pinned)
        )
    if sent.pinned and not (event.outline and event.outline.role == "user"):
        raise InvalidRequest("only a user message can be `pinned`.")
    return event


def new_message(
    id: str,
    raw: JsonObject,
    format: Format,
    timestamp: datetime | None = None,
    metadata: bytes | None = None,
    *,
    pinned: bool = False,
    synthetic: bool = False,
) -> NewEvent:
    codec = CODECS[format]
    message = read_new(raw, format)
    body = jsontext.dumps(raw)
    text = storable(searchable(message.parts))

    tokens, reasoning = FRAME, 0
    for field in codec.fields_read_by_model:
        if field in raw:
            tokens += json_tokens(raw[field])
    for part in message.parts:
        size = part_tokens(part, codec.vendor)
        tokens += size
        if isinstance(part, Result) and part.editable:
            part.tokens = size - FRAME
        elif isinstance(part, Reasoning):
            reasoning += size

    outline = outline_of(
        message,
        codec,
        reasoning,
        pinned=pinned,
        synthetic=synthetic,
        flawed=jsontext.has_half_surrogate(body) or _is_flawed(codec.read(raw), codec),
    )
    stub = _stub(message, outline, codec) if outline.saving else None
    weight = _weigh(outline, tokens)
    return NewEvent(
        id, MESSAGE, body, timestamp, metadata, outline, tokens, weight, stub, text, *_index(text)
    )


def _index(text: str) -> tuple[str | None, bytes]:
    """`folded` and `signature`."""
    lowered = text.encode().lower()
    if text.isascii() or (folded := fold(text)).encode() == lowered:
        return None, signature(lowered)
    return folded, signature(folded.encode())


def _is_flawed(message: Message, codec: Codec) -> bool:
    mending = Mending(codec, codec)
    return is_empty(mending.mend(message), codec) or bool(mending.repairs)


def _stub(message: Message, outline: Outline, codec: Codec) -> bytes:
    for result, answer in zip(message.results(), outline.answers, strict=True):
        if answer.saving:
            result.content = []
    return jsontext.dumps(codec.write(message)[0])


def _weigh(outline: Outline, tokens: int) -> Totals:
    """A summary weighs nothing here: its boundary accounts for it."""
    if outline.synthetic:
        return Totals()
    signed = outline.reasoning if CODECS[outline.format].signs_history else 0
    lean = tokens - signed - outline.saving
    return Totals(1, int(outline.opens_turn), tokens, 0 if outline.is_instructions else lean)

"""What the rules need to know of a message, worked out once on append and stored beside it.

Windows, compaction and prompts read outlines, so they parse only the messages that they change.
"""

from functools import lru_cache

import msgspec
from msgspec import Struct

from turnlog.formats.codec import Codec
from turnlog.formats.neutral import Call, Format, Message, Other, Reasoning, Result, Role, walk
from turnlog.jsontext import well_formed

NOTE_TOKENS = 20  # the most that the note in place of a cleared tool output takes


class Answer(Struct, frozen=True, array_like=True, omit_defaults=True):
    """A tool result."""

    call_id: str
    tokens: int  # of its output, if that can be replaced; else 0
    interim: bool = False

    @property
    def saving(self) -> int:
        """What clearing the output saves. A short one is not worth a note."""
        return self.tokens - NOTE_TOKENS if self.tokens > 2 * NOTE_TOKENS else 0


class Outline(Struct, frozen=True, array_like=True, omit_defaults=True):
    role: Role
    format: Format
    calls: tuple[str, ...] = ()
    answers: tuple[Answer, ...] = ()
    item_id: str | None = None
    reasoning: int = 0  # its tokens; at least 1 if there is any
    only_reasoning: bool = False
    flawed: bool = False  # its own provider would reject it as it stands
    mixed: bool = False  # holds results and something else
    has_unknown: bool = False  # holds a part that turnlog does not know
    opaque: bool = False  # holds nothing else
    cache_marked: bool = False
    pinned: bool = False
    synthetic: bool = False
    hosted: tuple[tuple[str, bool], ...] = ()  # as in `Other`

    @property
    def is_instructions(self) -> bool:
        return self.role == "system" and not self.opaque

    @property
    def opens_turn(self) -> bool:
        return self.role == "user" and not self.synthetic

    @property
    def saving(self) -> int:
        return sum([answer.saving for answer in self.answers]) if self.answers else 0


def outline_of(
    message: Message,
    codec: Codec,
    reasoning: int,
    *,
    pinned: bool = False,
    synthetic: bool = False,
    flawed: bool = False,
) -> Outline:
    calls: list[str] = []
    answers: list[Answer] = []
    hosted: list[tuple[str, bool]] = []
    thoughts = unknown = 0
    for part in message.parts:
        if isinstance(part, Call):
            calls.append(well_formed(part.id))
        elif isinstance(part, Result):
            answers.append(Answer(well_formed(part.id), part.tokens, part.interim))
        elif isinstance(part, Reasoning):
            thoughts += 1
        elif isinstance(part, Other):
            unknown += 1
            if part.hosted:
                hosted.append((well_formed(part.hosted[0]), part.hosted[1]))
    size = len(message.parts)
    item_id = codec.item_id(message.raw) if message.raw else None
    return Outline(
        message.role,
        codec.name,
        tuple(calls),
        tuple(answers),
        item_id=well_formed(item_id) if item_id else None,
        reasoning=reasoning if thoughts else 0,
        only_reasoning=0 < thoughts == size,
        flawed=flawed,
        mixed=0 < len(answers) < size,
        has_unknown=unknown > 0,
        opaque=0 < unknown == size,
        cache_marked=codec.max_cache_markers is not None
        and any(part.raw and "cache_control" in part.raw for part in walk(message.parts)),
        pinned=pinned,
        synthetic=synthetic,
        hosted=tuple(hosted),
    )


encode_outline = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Outline).decode
_decode_shared = lru_cache(maxsize=8_192)(_decode)
_SHARED_BYTES = 256


def decode_outline(data: bytes) -> Outline:
    """Most messages have one of a few outlines, and share the decoded object."""
    return _decode_shared(data) if len(data) <= _SHARED_BYTES else _decode(data)

"""Which events a list holds."""

import re
import unicodedata
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from turnlog.domain.events import MESSAGE, EventType
from turnlog.domain.fields import Input, NonBlank, Position, Time
from turnlog.formats.neutral import Role
from turnlog.jsontext import well_formed

MAX_KEYWORDS = 32
SearchText = Annotated[NonBlank, Field(max_length=1_000)]
_WORD_BOUNDARIES = {r"\b": r"\y", r"\B": r"\Y"}
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")


class Criteria(Input):
    model_config = ConfigDict(strict=False)  # these come as query parameters

    type: list[EventType] | None = None
    role: list[Role] | None = None
    exclude_synthetic: bool | None = None
    """Leaves out summaries and their shadow prompts."""
    since: Time | None = None
    """Events from this time on."""
    until: Time | None = None
    """Events up to and including this time."""
    after_seq: Position | None = None
    keyword: Annotated[list[SearchText], Field(max_length=MAX_KEYWORDS)] | None = None
    """Found, in any case, in a message's text, tool arguments or tool output."""
    match: Literal["any", "all"] | None = None
    """How several keywords combine: `any` when absent."""
    pattern: SearchText | None = None
    """A regular expression over the same text. Start it with `(?i)` to ignore case."""

    @property
    def searches_text(self) -> bool:
        return bool(self.keyword or self.pattern)

    @property
    def admits_user_messages(self) -> bool:
        return "user" in (self.role or ["user"]) and MESSAGE in (self.type or [MESSAGE])


def storable(text: str) -> str:
    """PostgreSQL's text holds neither NUL nor half a surrogate."""
    return well_formed(text).replace("\x00", "\ufffd")


def fold(text: str) -> str:
    """Case is folded here, and not by the database, so that its locale does not matter."""
    return unicodedata.normalize("NFC", text.casefold().replace("i\u0307", "i"))


def search_form(keyword: str) -> str:
    return fold(storable(keyword))


def posix_pattern(pattern: str) -> str:
    r"""PostgreSQL reads `\b` as a backspace, and everyone else as a word boundary."""
    return _ESCAPE.sub(lambda found: _WORD_BOUNDARIES.get(found[0], found[0]), storable(pattern))


def folded_pattern(pattern: str) -> str | None:
    """The pattern for folded text, if it needs one: in the C locale, `(?i)` knows only ASCII."""
    if pattern.isascii() or not pattern.startswith("(?i)"):
        return None
    return _BEYOND_ASCII.sub(lambda found: _fold_letter(found[0]), pattern)


def _fold_letter(letter: str) -> str:
    """One that folds to several letters, or to ASCII, would change the pattern's meaning."""
    folded = fold(letter)
    return folded if len(folded) == 1 and not folded.isascii() else letter

"""The shapes of the answers, for the OpenAPI document. `wire` writes them."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from turnlog.domain.fields import FreeObject
from turnlog.domain.policy import Policy
from turnlog.formats.neutral import Format


class Answer(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Problem(Answer):
    """An error, by RFC 9457."""

    type: str
    title: str
    status: int
    code: str
    """Stable, for programs."""
    detail: str
    """What went wrong and what to do, for people."""
    version: int | None = None
    """With `version_conflict`: the session's version."""
    tokens: int | None = None
    """With `prompt_too_large`: the least that the prompt takes."""
    token_budget: int | None = None
    error: FreeObject | None = None
    """From the gateway: the same error, in the shape that OpenAI's clients read."""


class CompactionOutcome(Answer):
    outcome: str
    """`compacted`, `not_triggered`, `nothing_to_cover`, `declined` or `superseded`."""
    version: int
    covered_events: int
    tokens_saved: int
    """Net of the summary."""


class LastCompaction(CompactionOutcome):
    """`outcome` may also be the code of an error, which `detail` then explains."""

    at: datetime
    detail: str | None


class ForkOrigin(Answer):
    session_id: str
    version: int


class Session(Answer):
    id: str
    created_at: datetime
    expires_at: datetime | None
    idle_ttl_seconds: int | None
    metadata: FreeObject
    version: int
    """The last `seq`; 0 when the log is empty."""
    allow_system_messages: bool
    compaction: Policy | None
    """Null when the server's default applies."""
    last_compaction: LastCompaction | None
    forked_from: ForkOrigin | None


class SessionPage(Answer):
    sessions: list[Session]
    next_cursor: str | None


class Swept(Answer):
    deleted: int


class Event(Answer):
    id: str
    session_id: str
    seq: int
    timestamp: datetime
    type: str
    format: Format | None
    role: str | None
    """`user`, `assistant`, `tool` or `system`; null unless the event is a message."""
    message: FreeObject | None
    payload: Any
    metadata: FreeObject
    synthetic: bool
    """True for the two messages of a summary."""
    pinned: bool
    tokens: int


class AppendedEvent(Answer):
    id: str
    seq: int
    replayed: bool
    """It was stored already, and not written again."""


class Receipt(Answer):
    version: int
    created: bool
    """This request created the session."""
    appended: list[AppendedEvent]


class EventPage(Answer):
    version: int
    events: list[Event]
    next_cursor: str | None


class MessagePage(Answer):
    version: int
    messages: list[FreeObject]
    next_cursor: str | None


class View(Answer):
    version: int
    turns: int
    """Among `events`. A summary, or a message that a compaction pinned, is no turn."""
    tokens: int
    """Of `events`."""
    events: list[Event]


class Repair(Answer):
    kind: str
    seq: int


class Prompt(Receipt):
    format: Format
    messages: list[FreeObject]
    """Goes to the provider as it is."""
    system: str | list[FreeObject] | None
    """Filled for `anthropic` only."""
    tokens: int
    token_budget: int
    omitted_events: int
    """How many messages of the view were left out to make room."""
    repairs: list[Repair]


class ChatCompletion(Answer):
    """The model's answer, as it came. With `stream`, its server-sent events."""

    model_config = ConfigDict(extra="allow")

    choices: list[FreeObject]

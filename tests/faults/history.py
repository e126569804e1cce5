"""What the clients sent and were told, by session."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Write:
    """An acknowledged write. `contents` are the messages, or the payload of a rewind."""

    client: int
    ids: list[str]
    seqs: list[int]
    contents: list[dict]
    expected_version: int | None = None


@dataclass
class Story:
    writes: list[Write] = field(default_factory=list)  # in the order of their answers
    views: list[tuple[int, list[str]]] = field(default_factory=list)  # a version, and its ids
    compactions: list[int] = field(default_factory=list)  # the version after each


@dataclass
class History:
    sessions: dict[str, Story] = field(default_factory=lambda: defaultdict(Story))
    surprises: list[str] = field(default_factory=list)  # answers that no fault excuses
    counts: Counter = field(default_factory=Counter)

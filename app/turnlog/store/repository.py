"""What the repositories share: one tenant, and somewhere to run statements."""

from collections.abc import Iterable

from asyncpg import Range

from turnlog.domain.view import Span
from turnlog.store.database import Executor


class Repository:
    """Finds sessions only under its tenant. A session's key can be had in no other way."""

    def __init__(self, tenant: str, db: Executor) -> None:
        self.tenant, self.db = tenant, db


def multirange(spans: Iterable[Span]) -> "list[Range[int]]":
    return [Range(first, last + 1) for first, last in spans]

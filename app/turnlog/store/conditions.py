"""Criteria as SQL over the event `e`. Only fixed fragments are joined; every value is bound."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from turnlog.domain.criteria import Criteria, fold, posix_pattern, storable
from turnlog.errors import InvalidRequest
from turnlog.store.database import StatementTimeout

_FOLDED = """coalesce(t.folded, lower(t.text COLLATE "C")) COLLATE "C\""""


class Conditions:
    """Each starts with AND. `values` grows by the parameters that they use."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def bind(self, value: Any) -> str:
        self.values.append(value)
        return f"${len(self.values)}"

    def on_event(self, criteria: Criteria) -> str:
        conditions = ""
        if criteria.type:
            conditions += f" AND e.type = ANY ({self.bind(criteria.type)}::text[])"
            if "MESSAGE" not in criteria.type:  # says which index serves it
                conditions += " AND e.role IS NULL"
        if criteria.role == ["user"]:
            conditions += " AND e.role = 'user'"
        elif criteria.role:
            conditions += f" AND e.role = ANY ({self.bind(criteria.role)}::text[])"
        if criteria.exclude_synthetic:
            conditions += " AND NOT e.synthetic"
        if criteria.since:
            conditions += f" AND e.timestamp >= {self.bind(criteria.since)}"
        if criteria.until:
            conditions += f" AND e.timestamp <= {self.bind(criteria.until)}"
        if criteria.after_seq:
            conditions += f" AND e.seq > {self.bind(criteria.after_seq)}"
        return conditions

    def on_text(self, criteria: Criteria) -> str:
        """Over the search index `t`."""
        conditions = ""
        if criteria.keyword:
            found = [
                f"strpos({_FOLDED}, {self.bind(fold(storable(keyword)))}) > 0"
                for keyword in criteria.keyword
            ]
            conditions += f" AND ({(' AND ' if criteria.match == 'all' else ' OR ').join(found)})"
        if criteria.pattern:
            conditions += f" AND t.text ~ {self.bind(posix_pattern(criteria.pattern))}"
        return conditions


@asynccontextmanager
async def blaming_the_pattern() -> AsyncIterator[None]:
    try:
        yield
    except asyncpg.InvalidRegularExpressionError as error:
        raise InvalidRequest(f"pattern: {error.args[0]}.") from None
    except StatementTimeout:
        raise InvalidRequest(
            "pattern: the search took too long (TURNLOG_SEARCH_TIMEOUT_SECONDS). Simplify the "
            "pattern, or narrow the search with a keyword or a time."
        ) from None

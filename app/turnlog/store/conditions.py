"""Criteria as SQL over the event `e`. Only fixed fragments are joined; every value is bound."""

from typing import Any

from turnlog.domain.criteria import Criteria, folded_pattern, posix_pattern, search_form
from turnlog.domain.events import MESSAGE
from turnlog.domain.signature import signature

_FOLDED = """coalesce(t.folded, lower(t.text COLLATE "C")) COLLATE "C\""""
_LITERAL = str.maketrans({"\\": r"\\", "%": r"\%", "_": r"\_"})


class Conditions:
    """Each starts with AND. `values` grows by the parameters that they use."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def bind(self, value: Any) -> str:
        self.values.append(value)
        return f"${len(self.values)}"

    def on_event(self, criteria: Criteria) -> str:
        conditions = self.on_pattern(criteria)
        if criteria.type:
            conditions += f" AND e.type = ANY ({self.bind(criteria.type)}::text[])"
            if MESSAGE not in criteria.type:  # says which index serves it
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
        found = [self._holds(search_form(keyword)) for keyword in criteria.keyword or ()]
        keywords = (" AND " if criteria.match == "all" else " OR ").join(found) or "true"
        if not criteria.pattern:
            return f" AND ({keywords})"
        # Left to itself, the planner would try the pattern on texts that the keywords rule out.
        return f" AND CASE WHEN {keywords} THEN {self._matches(criteria.pattern)} END"

    def on_pattern(self, criteria: Criteria) -> str:
        """Compiles the pattern, so that a wrong one is refused even with no text to try."""
        if not criteria.pattern:
            return ""
        return f" AND ('' ~ {self.bind(posix_pattern(criteria.pattern))}) IS NOT NULL"

    def _holds(self, keyword: str) -> str:
        bits = self.bind(signature(keyword.encode()))
        like = self.bind(f"%{keyword.translate(_LITERAL)}%")
        # CASE fixes the order: the text is read only if its signature allows the keyword.
        return f"CASE WHEN t.signature & {bits} = {bits} THEN {_FOLDED} LIKE {like} END"

    def _matches(self, pattern: str) -> str:
        pattern = posix_pattern(pattern)
        condition = f"t.text ~ {self.bind(pattern)}"
        if folded := folded_pattern(pattern):
            condition += f" OR coalesce(t.folded, t.text) ~ {self.bind(folded)}"
        return condition

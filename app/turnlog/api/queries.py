"""The query parameters that lists have in common."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from turnlog.domain.criteria import Criteria
from turnlog.domain.fields import Input, Size
from turnlog.service.reads import Extent

_CRITERIA = frozenset(Criteria.model_fields)


class Paging(Input):
    model_config = ConfigDict(strict=False)

    limit: Annotated[int, Field(ge=1, le=1_000)] | None = None
    """The size of a page: 100 when absent."""
    cursor: Annotated[str, Field(min_length=1)] | None = None
    """The `next_cursor` of the previous page."""


class Filtered(Criteria):
    last: Size | None = None
    """The newest N matches, extended back to the start of the turn that they begin in."""

    @property
    def criteria(self) -> Criteria | None:
        return None if _CRITERIA.isdisjoint(self.model_fields_set) else self


class Listed(Paging, Filtered):
    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.last is not None and (self.limit or self.cursor):
            raise ValueError("`last` excludes `limit` and `cursor`; send a window or a page")
        return self

    @property
    def extent(self) -> Extent:
        return Extent(self.last, self.limit, self.cursor)

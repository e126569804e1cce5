"""Searches across sessions."""

from turnlog.store.repository import Repository


class SearchRepository(Repository):
    pass

"""Tells listeners when their session has moved on."""

from turnlog.store import Store


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store

"""The versions of sessions that someone is listening to."""

from turnlog.store.repository import Repository


class VersionRepository(Repository):
    pass

"""What an import restores beyond the events."""

from turnlog.store.repository import Repository


class TransferRepository(Repository):
    pass

"""All of turnlog's SQL, behind repositories that are bound to one tenant."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnlog.store.database import Executor
from turnlog.store.events import EventRepository
from turnlog.store.leases import LeaseRepository
from turnlog.store.lists import ListRepository
from turnlog.store.search import SearchRepository
from turnlog.store.sessions import SessionRepository
from turnlog.store.timeline import TimelineRepository
from turnlog.store.transfer import TransferRepository
from turnlog.store.versions import VersionRepository
from turnlog.store.views import ViewRepository


class Store:
    def __init__(self, tenant: str, db: Executor) -> None:
        self._tenant, self._db = tenant, db
        self.sessions = SessionRepository(tenant, db)
        self.events = EventRepository(tenant, db)
        self.lists = ListRepository(tenant, db)
        self.views = ViewRepository(tenant, db)
        self.leases = LeaseRepository(tenant, db)
        self.search = SearchRepository(tenant, db)
        self.versions = VersionRepository(tenant, db)
        self.transfer = TransferRepository(tenant, db)
        self.timeline = TimelineRepository(tenant, db)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator["Store"]:
        async with self._db.transaction() as transaction:
            yield Store(self._tenant, transaction)

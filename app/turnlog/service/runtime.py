"""What one process holds while it serves."""

import asyncio
import logging

from pydantic import SecretStr

from turnlog import metrics
from turnlog.formats.tokens import encoding
from turnlog.llm.model import Endpoint, Model
from turnlog.llm.upstream import Upstream
from turnlog.service.context import Background, Context
from turnlog.service.watcher import Watcher
from turnlog.settings import Settings
from turnlog.store import Store
from turnlog.store.database import Database

_SHUTDOWN_GRACE_SECONDS = 3
_GAUGE_SECONDS = 1

log = logging.getLogger(__name__)


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._database = Database(settings)
        self._summarizer = _summarizer(settings)
        self._upstream = _upstream(settings)
        self._background = Background()

    def context(self, tenant: str) -> Context:
        store = Store(tenant, self._database)
        return Context(
            self.settings, store, self._summarizer, self._upstream, self._background, Watcher(store)
        )

    async def start(self) -> None:
        encoding()
        self._gauges = asyncio.create_task(self._report_pool())
        log.info("started")

    async def stop(self) -> None:
        self._gauges.cancel()
        await self._background.stop(_SHUTDOWN_GRACE_SECONDS)
        for client in (self._summarizer, self._upstream):
            if client is not None:
                await client.aclose()
        await self._database.close()
        log.info("stopped")

    async def check_ready(self) -> None:
        await self._database.ping()

    async def _report_pool(self) -> None:
        while True:
            for state, count in self._database.usage().items():
                metrics.POOL.labels(state).set(count)
            await asyncio.sleep(_GAUGE_SECONDS)


def _summarizer(settings: Settings) -> Model | None:
    if settings.llm_url is None:
        return None
    limits = (settings.llm_timeout_seconds, settings.llm_output_tokens)
    return Model(
        Endpoint(settings.llm_url, settings.llm_api, _reveal(settings.llm_api_key), *limits)
    )


def _upstream(settings: Settings) -> Upstream | None:
    if settings.gateway_url is None:
        return None
    key = _reveal(settings.gateway_api_key)
    return Upstream(settings.gateway_url, key, settings.gateway_timeout_seconds)


def _reveal(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None

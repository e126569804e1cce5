"""What a use case works with."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from turnlog.llm.model import Model
from turnlog.llm.upstream import Upstream
from turnlog.service.watcher import Watcher
from turnlog.settings import Settings
from turnlog.store import Store

P = ParamSpec("P")
T = TypeVar("T")

_LARGE_BYTES = 64 * 1024

log = logging.getLogger(__name__)


class Background:
    """Work that no request waits for: at most one task for each key."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._wanted: set[Hashable] = set()

    def start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """If it is running already, it runs once more afterwards."""
        self._wanted.add(key)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._run(key, work))

    async def _run(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        try:
            while key in self._wanted:
                self._wanted.remove(key)
                await work()
        except Exception:
            log.exception("background work failed")
        finally:
            del self._tasks[key]

    async def stop(self, grace_seconds: float) -> None:
        if tasks := list(self._tasks.values()):
            await asyncio.wait(tasks, timeout=grace_seconds)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


@dataclass(frozen=True, slots=True)
class Context:
    """One tenant's side of the service. Nothing reached through it belongs to another."""

    settings: Settings
    store: Store
    summarizer: Model | None
    upstream: Upstream | None
    background: Background
    watcher: Watcher


async def compute(size: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs work on `size` bytes: in a thread if they are many, so that others are still served."""
    if size < _LARGE_BYTES:
        return work(*args, **kwargs)
    return await asyncio.to_thread(work, *args, **kwargs)

"""Lets small writes that are waiting anyway share one round trip and one commit.

No write can fail by another, or wait long for it: if any statement of a group raises an error
or meets a lock, the whole group is rolled back and each write is sent again by itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import asyncpg
from asyncpg import Record

from turnlog.store.pool import overloaded

# Runs a statement once for each list of arguments, in one transaction.
FetchMany = Callable[[Sequence[Sequence[Any]]], Awaitable[list[Record]]]

_GROUPS_IN_FLIGHT = 2  # one is being committed while the other is being run
_LARGEST_GROUP = 64


class _Write(NamedTuple):
    arguments: Sequence[Any]
    rows: asyncio.Future[list[Record] | None]


class GroupCommit:
    """For a statement whose first two arguments name the row that it locks.

    It takes its place in the group as a last argument, returns that in a last column, and gives
    up quickly on a lock unless the place is null.
    """

    def __init__(self, fetch_many: FetchMany, max_waiting: int) -> None:
        self._fetch_many, self._max_waiting = fetch_many, max_waiting
        self._waiting: list[_Write] = []
        self._in_flight = 0
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def fetch(self, arguments: Sequence[Any]) -> list[Record] | None:
        """None when nothing was written, and the caller has to run the statement alone."""
        if self._in_flight < _GROUPS_IN_FLIGHT:
            self._in_flight += 1
            try:
                return await self._run([(*arguments, 0)])
            finally:
                self._hand_over()
        if len(self._waiting) >= self._max_waiting:
            raise overloaded()
        write = _Write(arguments, asyncio.get_running_loop().create_future())
        self._waiting.append(write)
        return await write.rows

    def _hand_over(self) -> None:
        if not self._waiting:
            self._in_flight -= 1
            return
        task = asyncio.create_task(self._run_waiting())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run_waiting(self) -> None:
        group, self._waiting = self._waiting[:_LARGEST_GROUP], self._waiting[_LARGEST_GROUP:]
        # All groups take their locks in one order, so none can deadlock with another.
        group.sort(key=lambda write: tuple(write.arguments[:2]))
        try:
            arguments = [(*write.arguments, place) for place, write in enumerate(group)]
            rows = await self._run(arguments) if group else []
            by_place = {row[-1]: [row] for row in rows or ()}
            for place, write in enumerate(group):
                if not write.rows.done():
                    write.rows.set_result(None if rows is None else by_place.get(place, []))
        except Exception as error:  # an outage, which each would have met by itself
            for write in group:
                if not write.rows.done():
                    write.rows.set_exception(error)
        finally:
            self._hand_over()

    async def _run(self, group: Sequence[Sequence[Any]]) -> list[Record] | None:
        try:
            return await self._fetch_many(group)
        except (asyncpg.PostgresError, ValueError):  # refused by the server, or by the driver
            return None

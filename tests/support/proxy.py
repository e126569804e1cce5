"""A loopback proxy between a service and its database, for a network that fails."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.addresses import address_of, with_address


@dataclass
class _Trap:
    marker: bytes
    after_answer: bool
    answer: bytes
    sprung: asyncio.Future = field(default_factory=asyncio.Future)


@dataclass(eq=False)
class _Line:
    ends: list[asyncio.StreamWriter]
    silent: bool = False
    doomed: _Trap | None = None

    def cut(self):
        for end in self.ends:
            end.close()
        if self.doomed and not self.doomed.sprung.done():
            self.doomed.sprung.set_result(None)


class Proxy:
    """`async with Proxy(database_url) as proxy:`, and then connect to `proxy.url`.

    It runs in the caller's event loop, so start a service from another thread.
    """

    def __init__(self, url: str):
        self._target = url
        self._lines: set[_Line] = set()
        self._trap: _Trap | None = None
        self._swallowing = False

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.url = with_address(self._target, *self._server.sockets[0].getsockname())
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut_all()

    def cut_all(self) -> None:
        for line in list(self._lines):
            line.cut()

    def cut_at(self, marker: bytes, *, after_answer: bool, answer: bytes = b"") -> asyncio.Future:
        """Cuts the next line that sends `marker`, once the database has it or has answered it.

        An answer that does not end in `answer` passes, and the trap is set again.
        """
        self._trap = _Trap(marker, after_answer, answer)
        return self._trap.sprung

    def swallow(self) -> None:
        """Nothing passes from now on, and neither end is told."""
        self._swallowing = True
        for line in self._lines:
            line.silent = True

    def heal(self) -> None:
        """New lines work again. Old ones stay silent, as after a failover."""
        self._swallowing = False

    async def _connect(self, from_client, to_client):
        host, port = address_of(self._target)
        try:
            from_server, to_server = await (
                asyncio.open_unix_connection(f"{host}/.s.PGSQL.{port}")
                if host.startswith("/")
                else asyncio.open_connection(host, port)
            )
        except OSError:
            to_client.close()
            return
        line = _Line([to_client, to_server], silent=self._swallowing)
        self._lines.add(line)
        await asyncio.gather(
            self._requests(line, from_client, to_server),
            self._answers(line, from_server, to_client),
        )
        self._lines.remove(line)

    async def _requests(self, line, source, sink):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if line.silent:
                    continue
                sink.write(data)
                if (trap := self._trap) and trap.marker in data:
                    self._trap, line.doomed = None, trap
                    if not trap.after_answer:
                        break
        line.cut()

    async def _answers(self, line, source, sink):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if line.doomed:
                    if data.endswith(line.doomed.answer):
                        break
                    self._trap, line.doomed = line.doomed, None
                if not line.silent:
                    sink.write(data)
        if not line.silent:
            line.cut()

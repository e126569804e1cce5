"""An HTTP client that costs next to nothing, since it shares its cores with what it measures."""

import asyncio
from collections.abc import Callable
from typing import Any, Self, cast
from urllib.parse import urlsplit

import httptools
import msgspec

KEY = "benchmark-key-0123456789abcdef"
_HEADERS = f"host: 127.0.0.1\r\naccept: */*\r\nauthorization: Bearer {KEY}\r\n"

Sink = Callable[[bytes], object]


def encode(method: str, path: str, body: object = None) -> bytes:
    """A request as it goes on the wire. The body goes as JSON."""
    head = f"{method} {path} HTTP/1.1\r\n{_HEADERS}"
    if body is None:
        return f"{head}\r\n".encode()
    data = msgspec.json.encode(body)
    head += f"content-type: application/json\r\ncontent-length: {len(data)}\r\n\r\n"
    return head.encode() + data


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport
    _status: asyncio.Future[int]
    refusal = b""  # the body of an answer that is no success

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._parser = httptools.HttpResponseParser(self)

    def exchange(self, request: bytes, sink: Sink) -> asyncio.Future[int]:
        self._sink, self._status = sink, asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._status

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, chunk: bytes) -> None:
        if self._parser.get_status_code() < 300:
            self._sink(chunk)
        else:
            self.refusal += chunk

    def on_message_complete(self) -> None:
        if not self._status.done():
            self._status.set_result(self._parser.get_status_code())

    def connection_lost(self, error: Exception | None) -> None:
        if not self._status.done():
            self._status.set_exception(error or ConnectionError("The server hung up."))


class Http:
    """Keeps connections alive, and opens another whenever all are busy."""

    def __init__(self, url: str) -> None:
        self._port = urlsplit(url).port or 80
        self._idle: list[_Connection] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    async def send(self, request: bytes, sink: Sink | None = None) -> bytes:
        """The body of a successful answer, unless `sink` takes it as it arrives."""
        connection = await self._connection()
        chunks: list[bytes] = []
        try:
            status = await connection.exchange(request, sink or chunks.append)
            if status >= 300:
                line = request.partition(b"\r\n")[0]
                raise RuntimeError(f"{line!r} was answered with {status}: {connection.refusal!r}")
        except BaseException:
            connection.transport.close()
            raise
        self._idle.append(connection)
        return b"".join(chunks)

    async def json(self, method: str, path: str, body: object = None) -> Any:
        return msgspec.json.decode(await self.send(encode(method, path, body)) or b"null")

    async def listen(self, path: str, until: bytes) -> asyncio.Task[bytes]:
        """Returns once a stream has sent `until`. It stays open until the task is cancelled."""
        arrived: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        recent = b""

        def sink(chunk: bytes) -> None:
            nonlocal recent
            recent = recent[-len(until) :] + chunk
            if until in recent and not arrived.done():
                arrived.set_result(recent)

        stream = asyncio.create_task(self.send(encode("GET", path), sink))
        await asyncio.wait([arrived, stream], return_when=asyncio.FIRST_COMPLETED)
        if stream.done():
            raise ConnectionError(f"The stream {path} ended.") from stream.exception()
        return stream

    async def _connection(self) -> _Connection:
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                return connection
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(_Connection, "127.0.0.1", self._port))[1]

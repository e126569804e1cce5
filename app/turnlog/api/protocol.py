"""uvicorn's HTTP, with bounds on what a client can hold: it has none on headers or on patience."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from turnlog.api.problems import problem

MAX_HEAD_BYTES = 64 * 1024
_LEAST_PROGRESS_BYTES = 1024  # in each period, so that a drip counts as a stall


class _OneWrite:
    """uvicorn writes an answer's head and body apart, which costs both sides a second wake-up."""

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None  # empty once it is sent

    def write(self, data: bytes) -> None:
        head, self._head = self._head, b""
        if head:
            self._transport.writelines((head, data))
        elif head is None and b"\r\ncontent-length: " in data:  # so its body follows at once
            self._head = data
        else:
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class BoundedHttp(HttpToolsProtocol):
    """One timer for the connection looks at it now and then, so a request pays for none."""

    def __init__(self, patience: float, **options: Any) -> None:
        super().__init__(**options)
        self._patience = patience
        self._received = 0
        self._head_start = 0
        self._owed: tuple[object, int] | None = None  # by which request, and from which byte
        self._unsent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(0, self._watch)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)
        if self._received - self._head_start > MAX_HEAD_BYTES:
            self._refuse(431, "too_large", f"The URL and headers are over {MAX_HEAD_BYTES} bytes.")

    def on_headers_complete(self) -> None:
        self._head_start = self._received
        super().on_headers_complete()
        if self.cycle and self.cycle.scope is self.scope and self.scope["method"] != "HEAD":
            self.cycle.transport = cast(asyncio.Transport, _OneWrite(self.transport))

    def on_body(self, body: bytes) -> None:
        self._head_start = self._received  # trailers are headers too
        super().on_body(body)

    def resume_writing(self) -> None:
        self._unsent = 0
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "invalid_request", "This is not valid HTTP, or its URL is too long.")

    def _watch(self) -> None:
        self._timer = self.loop.call_later(self._patience, self._watch)
        unsent, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        if unsent and unsent == self._unsent:
            self.transport.abort()
            return
        owed, self._owed = self._owed, (self.cycle, self._received) if self._is_owed() else None
        if not (owed and self._owed and owed[0] is self.cycle):
            return
        if self._received - owed[1] < _LEAST_PROGRESS_BYTES:
            detail = "The request came too slowly (TURNLOG_CLIENT_TIMEOUT_SECONDS). Send it again."
            self._refuse(408, "request_timeout", detail)

    def _is_owed(self) -> bool:
        """Whether the next move is the client's. Between requests, uvicorn's own timer runs."""
        if self.cycle is None or self.cycle.response_complete:
            return self.timeout_keep_alive_task is None
        held_up = self.flow.read_paused or self.cycle.waiting_for_100_continue
        return self.cycle.more_body and not held_up

    def _refuse(self, status: int, code: str, detail: str) -> None:
        answered = self.cycle and self.cycle.scope is self.scope and self.cycle.response_started
        if self._received and not (answered or self.transport.is_closing()):
            response = problem(status, code, detail, {"Connection": "close"})
            headers = [b"%b: %b\r\n" % header for header in response.raw_headers]
            self.transport.write(b"".join([STATUS_LINE[status], *headers, b"\r\n", response.body]))
        self.transport.close()

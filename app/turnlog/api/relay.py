"""Sends the gateway's reply, and stops all work on it as soon as the caller hangs up."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from turnlog import jsontext
from turnlog.api.call import ClientGone
from turnlog.api.openai_errors import openai_error
from turnlog.errors import TurnlogError
from turnlog.formats.event_stream import event_of
from turnlog.service.gateway import Reply

T = TypeVar("T")

log = logging.getLogger(__name__)


async def while_connected(receive: Receive, work: Coroutine[Any, Any, T]) -> T:
    """For use once the body is read, when all that can still arrive is the disconnect."""
    working, hung_up = asyncio.create_task(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, hung_up], return_when=asyncio.FIRST_COMPLETED)
    finally:
        hung_up.cancel()
        if working.cancel():
            await asyncio.wait([working])
    if working.cancelled():
        raise ClientGone
    return working.result()


class Relay(Response):
    def __init__(self, reply: Reply, cleanup: AsyncExitStack) -> None:
        self.status_code, self.raw_headers = reply.status, list(reply.headers)
        self._body, self._cleanup = reply.body, cleanup
        if isinstance(reply.body, bytes):
            self.raw_headers.append((b"content-length", b"%d" % len(reply.body)))
        else:  # a proxy must pass each chunk on at once
            self.raw_headers += [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._cleanup:
            head = {"status": self.status_code, "headers": self.raw_headers}
            await send({"type": "http.response.start", **head})
            try:
                end = self._body
                if not isinstance(end, bytes):
                    end = await while_connected(receive, _stream(end, send))
            except ClientGone:
                return
            await send({"type": "http.response.body", "body": end})


async def _stream(events: AsyncIterator[bytes], send: Send) -> bytes:
    """Returns what is left to send: nothing, or an error, which the status can no longer tell."""
    try:
        async for event in events:
            await send({"type": "http.response.body", "body": event, "more_body": True})
    except TurnlogError as failure:
        log.warning("stream failed", extra={"code": failure.code})
        error = openai_error(failure.status, failure.code, failure.detail)
    except Exception:
        log.exception("stream failed")
        error = openai_error(500, "internal_error", "See the service's log.")
    else:
        return b""
    return event_of(jsontext.dumps_well_formed({"error": error}))

"""What an endpoint can ask for in its signature, besides `query` and `body`."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Path, Security
from fastapi.security import HTTPBearer
from starlette.types import Receive

from turnlog.api.access import require
from turnlog.domain.fields import Id
from turnlog.errors import TooLarge, Unavailable
from turnlog.service.context import Context
from turnlog.settings import Scope

_SMALL_BODY_BYTES = 64 * 1024  # always let in, so that large bodies cannot crowd out small calls


class ClientGone(Exception):
    pass


class HeldBodies:
    """How many bytes of large bodies a worker holds."""

    size = 0


class Call:
    """One request, from a caller who has been let in."""

    __slots__ = ("_bodies", "ctx", "headers", "held", "receive", "scope", "size")

    def __init__(
        self,
        ctx: Context,
        scope: Scope,
        headers: dict[bytes, bytes],
        receive: Receive,
        bodies: HeldBodies,
    ) -> None:
        self.ctx, self.scope, self.headers, self.receive = ctx, scope, headers, receive
        self.size = 0  # of the body, once it is read
        self.held = 0  # its share of `bodies`, which the dispatcher gives back
        self._bodies = bodies

    def require(self, scope: Scope) -> None:
        require(self.scope, scope)

    async def chunks(self) -> AsyncIterator[bytes]:
        """The body as it arrives, without a limit: for an endpoint that sets its own."""
        more = True
        while more:
            chunk, more = await self._next_chunk()
            yield chunk

    async def read_body(self) -> bytes:
        limit = self.ctx.settings.max_body_bytes
        chunks: list[bytes] = []
        fits = int(self.headers.get(b"content-length", 0)) <= limit
        while fits:
            chunk, more = await self._next_chunk()
            chunks.append(chunk)
            self.size += len(chunk)
            fits = self.size <= limit
            if fits and self.size > _SMALL_BODY_BYTES:
                self._hold()
            if fits and not more:
                return b"".join(chunks)
        raise TooLarge(f"The body is over {limit} bytes (TURNLOG_MAX_BODY_BYTES).")

    def _hold(self) -> None:
        others = self._bodies.size - self.held
        if others and others + self.size > self.ctx.settings.max_held_body_bytes:
            raise Unavailable("The service is overloaded with large requests. Try again shortly.")
        self._bodies.size, self.held = others + self.size, self.size

    async def _next_chunk(self) -> tuple[bytes, bool]:
        message = await self.receive()
        if message["type"] != "http.request":
            raise ClientGone
        return message.get("body", b""), message.get("more_body", False)


_bearer = HTTPBearer(scheme_name="apiKey", description="Needed when the service has keys.")

# The scope that an endpoint needs is the type of its `call`.
Reader = Annotated[Call, Security(_bearer, scopes=["read"])]
Writer = Annotated[Call, Security(_bearer, scopes=["write"])]
Sweeper = Annotated[Call, Security(_bearer, scopes=["sweep"])]

SessionId = Annotated[Id, Path(examples=["support-42"])]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="Sending the request again with the same key writes nothing more.",
    ),
]

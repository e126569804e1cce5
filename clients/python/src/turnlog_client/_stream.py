"""Follows a session's server-sent events across lost connections and restarts."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing

from turnlog_client._connection import Call, Connection, backoff, is_passing
from turnlog_client.answers import Event
from turnlog_client.errors import SessionNotFound, TurnlogError


async def follow(connection: Connection, path: str, after_seq: int) -> AsyncGenerator[Event, None]:
    failures, has_begun = 0, False
    while True:
        try:
            call = Call("GET", path, query={"after_seq": after_seq})
            response = await connection.send(call, stream=True)
            failures, has_begun = 0, True
            async with aclosing(_messages(connection.lines(response))) as messages:
                async for kind, data in messages:
                    if kind == b"deleted":
                        return
                    if kind == b"message":
                        event = Event.from_json(json.loads(data))
                        after_seq = event.seq
                        yield event
        except TurnlogError as error:
            if has_begun and isinstance(error, SessionNotFound):
                return
            if not (has_begun and is_passing(error)):
                raise
        await connection.line.sleep(backoff(failures))
        failures += 1


async def _messages(
    lines: AsyncGenerator[bytes, None],
) -> AsyncGenerator[tuple[bytes, bytes], None]:
    """The kind and the data of each message that has arrived whole."""
    kind, data = b"message", list[bytes]()
    async with aclosing(lines):
        async for line in lines:
            field, _, value = line.rstrip(b"\r\n").partition(b":")
            if field == b"event":
                kind = value.strip()
            elif field == b"data":
                data.append(value)
            elif line.isspace():
                if data:
                    yield kind, b"\n".join(data)
                kind, data = b"message", []

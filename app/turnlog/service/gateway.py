"""The model's side of a gateway call. A caller who sees the reply finish knows it is stored."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any

from msgspec import Struct

from turnlog import jsontext
from turnlog.domain.chat_request import ChatRequest, sort_messages
from turnlog.errors import EventIdConflict, GatewayNotConfigured, TurnlogError, UpstreamFailed
from turnlog.formats.completions import Assembly, Completion, is_failure, read_completion
from turnlog.formats.event_stream import EventSplitter, data_of, event_of
from turnlog.llm.upstream import Answer
from turnlog.service.context import Context, compute
from turnlog.service.exchange import Exchange
from turnlog.settings import Settings

_DONE = b"[DONE]"
_TAIL_SECONDS = 2  # how long the finishing chunk waits for the usage that follows it
_JSON = [(b"content-type", b"application/json")]
_EVENTS = [(b"content-type", b"text/event-stream")]
_CHECK_URL = "Check that TURNLOG_GATEWAY_URL is the base URL of an OpenAI-compatible API."


class Options(Struct, frozen=True):
    principal: str | None
    token_budget: int | None
    idempotency_key: str | None


class Reply(Struct):
    status: int
    headers: Sequence[tuple[bytes, bytes]]
    body: bytes | AsyncGenerator[bytes, None]  # a stream raises what goes wrong in its course


async def create_chat_completion(
    ctx: Context,
    session_id: str,
    request: ChatRequest,
    options: Options,
    size: int,
    cleanup: AsyncExitStack,
) -> Reply:
    """`size` is that of the request. The caller closes `cleanup` when the reply has been sent."""
    if ctx.upstream is None:
        raise GatewayNotConfigured(
            "The gateway is off. Set TURNLOG_GATEWAY_URL to the base URL of an OpenAI-compatible "
            "API, and TURNLOG_GATEWAY_API_KEY to its key."
        )
    sent = await compute(size, sort_messages, request)
    exchange = Exchange(ctx, session_id, sent, size, options.principal, options.idempotency_key)
    if stored := await exchange.begin():
        return _whole_reply(stored, request)

    answer = await ctx.upstream.send(await exchange.prompt(request, options.token_budget))
    cleanup.push_async_callback(answer.aclose)
    if request.stream and answer.status == 200 and not answer.is_json:
        stream = _relay(answer, exchange, ctx.settings)
        cleanup.push_async_callback(stream.aclose)
        return Reply(200, _with_type(answer, _EVENTS), stream)

    body = await _read_body(answer, ctx.settings)
    if answer.status >= 400:
        return Reply(answer.status, answer.headers, body)
    parsed = await _parse(body, ctx.settings)
    if (completion := read_completion(parsed)) is None:
        if answer.status == 200 and isinstance(parsed, dict) and is_failure(parsed):
            # Under its 200, a client would take this for a reply.
            return Reply(UpstreamFailed.status, answer.headers, body)
        raise UpstreamFailed(
            f"The model answered HTTP {answer.status}, but not with a completion. {_CHECK_URL}"
        )
    stored = await exchange.commit(completion, len(body))
    if stored or request.stream:
        return _whole_reply(stored or completion, request)
    return Reply(200, _with_type(answer, _JSON), body)


def _with_type(answer: Answer, kind: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return kind + [header for header in answer.headers if header[0] != b"content-type"]


def _whole_reply(completion: Completion, request: ChatRequest) -> Reply:
    if not request.stream:
        return Reply(200, _JSON, jsontext.dumps(completion.whole()))
    chunks = map(jsontext.dumps, completion.chunks(include_usage=request.includes_usage))
    return Reply(200, _EVENTS, b"".join(map(event_of, [*chunks, _DONE])))


async def _relay(
    answer: Answer, exchange: Exchange, settings: Settings
) -> AsyncGenerator[bytes, None]:
    """Every event as it came. The finishing one, and all after it, wait for the commit."""
    stream = _Stream(settings)
    held: list[bytes] = []
    async with aclosing(_events(answer, settings)) as events:
        try:
            async for event in events:
                await stream.add(event)
                if stream.ended:
                    held.append(event)
                    break
                yield event
            if not (stream.ended and stream.reply.started):
                raise UpstreamFailed(
                    f"The model's stream ended before its reply did. Try again. {_CHECK_URL}"
                )
            # The reply is complete, so a line that stalls or breaks from here on is no failure.
            with suppress(TimeoutError, UpstreamFailed):
                async with asyncio.timeout(_TAIL_SECONDS):
                    async for event in events:
                        await stream.add(event)
                        held.append(event)
        except _ErrorEvent as failure:
            yield failure.event
            return
    completion = stream.reply.completion()
    stored = await exchange.commit(completion, stream.size)
    if stored and stored.message != completion.message:
        raise EventIdConflict(
            "Another request with this Idempotency-Key finished first. Send it again to get the "
            "reply that is stored."
        )
    yield b"".join(held if stream.done else [*held, event_of(_DONE)])


class _ErrorEvent(Exception):
    """The model's stream reports an error. Clients raise theirs from `event`."""

    def __init__(self, event: bytes) -> None:
        self.event = event


class _Stream:
    """What the model has streamed so far."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.reply, self.size, self.done = Assembly(), 0, False

    @property
    def ended(self) -> bool:
        return self.done or self.reply.finished

    async def add(self, event: bytes) -> None:
        self.size += len(event)
        data = data_of(event)
        self.done |= data == _DONE
        if self.done or not data:
            return
        chunk = await _parse(data, self._settings)
        if not isinstance(chunk, dict):
            raise UpstreamFailed(f"The model's stream holds what is not a chunk. {_CHECK_URL}")
        if is_failure(chunk):
            wrapped = event_of(jsontext.dumps({"error": chunk}))
            raise _ErrorEvent(event if chunk.get("error") else wrapped)
        self.reply.add(chunk)


async def _events(answer: Answer, settings: Settings) -> AsyncGenerator[bytes, None]:
    splitter = EventSplitter()
    async for chunk in answer.chunks():
        for event in splitter.feed(chunk):
            yield event
        _check_size(len(splitter.pending), settings)
    if data_of(last := bytes(splitter.pending)):
        yield last + b"\n\n"


async def _read_body(answer: Answer, settings: Settings) -> bytes:
    body = bytearray()
    async for chunk in answer.chunks():
        body += chunk
        _check_size(len(body), settings)
    return bytes(body)


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_body_bytes:
        raise UpstreamFailed(
            f"The model's answer is over {settings.max_body_bytes} bytes (TURNLOG_MAX_BODY_BYTES)."
        )


async def _parse(data: bytes, settings: Settings) -> Any:
    """None for what is not JSON."""
    try:
        return await compute(len(data), jsontext.parse, data, max_depth=settings.max_json_depth)
    except TurnlogError:
        return None

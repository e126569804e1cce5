"""One completion from the configured endpoint, within bounds of time, attempts and size."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, Literal

import httpx

from turnlog import jsontext
from turnlog.llm import failures
from turnlog.llm.dialects import DIALECTS, Completion
from turnlog.llm.failures import ContextOverflow
from turnlog.llm.retries import with_retries

__all__ = ["Completion", "ContextOverflow", "Endpoint", "Model"]

MAX_ANSWER_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class Endpoint:
    """`url` is a base URL, and may hold credentials. `timeout_seconds` bounds each attempt."""

    url: str = field(repr=False)
    api: Literal["openai", "anthropic"]
    api_key: str | None = field(repr=False)
    timeout_seconds: float
    output_tokens: int


class Model:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._dialect = DIALECTS[endpoint.api]
        self._client: httpx.AsyncClient | None = None
        self._models_without_max_tokens: set[str] = set()

    async def complete(self, *, model: str, instructions: str, text: str) -> Completion:
        """Raises `ContextOverflow` if the input is too long, and else only `SummarizerFailed`."""
        request = {"model": model, **self._dialect.conversation(instructions, text)}
        # The old name goes first: a server that rejects it says so, whereas one that does not
        # know the new name may ignore it and write without limit.
        if model not in self._models_without_max_tokens:
            try:
                return await self._ask(request, limit_name="max_tokens")
            except failures.OutputLimitRejected:
                if self._endpoint.api != "openai":
                    raise
        completion = await self._ask(request, limit_name="max_completion_tokens")
        self._models_without_max_tokens.add(model)
        return completion

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await client.aclose()

    async def _ask(self, request: jsontext.JsonObject, *, limit_name: str) -> Completion:
        body = jsontext.dumps_well_formed(request | {limit_name: self._endpoint.output_tokens})
        return await with_retries(self._attempt, body)

    async def _attempt(self, body: bytes) -> Completion:
        # `from None`, since the text of these errors can hold the URL or a header.
        try:
            async with asyncio.timeout(self._endpoint.timeout_seconds):
                response, answer = await self._post(body)
        except TimeoutError:
            raise failures.too_slow(self._endpoint.timeout_seconds) from None
        except httpx.RequestError as error:
            raise failures.no_answer(error) from None
        except (httpx.InvalidURL, UnicodeError):
            raise failures.unsendable() from None
        if response.is_success and (completion := self._dialect.completion(answer)):
            return completion
        raise failures.bad_answer(response, answer)

    async def _post(self, body: bytes) -> tuple[httpx.Response, Any]:
        if self._client is None:
            # Made on first use, as loading certificates is slow. Its own time limits are off:
            # they apply to each read, so a dripping answer would never meet them.
            self._client = httpx.AsyncClient(timeout=None, follow_redirects=False)
        base = httpx.URL(self._endpoint.url)
        async with self._client.stream(
            "POST",
            # httpx logs the URL, so credentials travel apart from it.
            base.copy_with(path=self._dialect.path(base.path.rstrip("/")), userinfo=b""),
            auth=(base.username, base.password) if base.userinfo else None,
            headers={
                "content-type": "application/json",
                # A compressed answer could swell far past the size limit in a single read.
                "accept-encoding": "identity",
                **self._dialect.headers(self._endpoint.api_key),
            },
            content=body,
        ) as response:
            return response, await _json_or_text(response)


async def _json_or_text(response: httpx.Response) -> Any:
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > MAX_ANSWER_BYTES:
            raise failures.too_long(MAX_ANSWER_BYTES)
    text = data.decode(errors="replace")
    try:
        value = jsontext.loads(text)
    except (ValueError, ArithmeticError, RecursionError):
        return text
    # No API nests like this, and the readers of an answer recurse.
    return text if jsontext.deeper_than(value, 64) else value

"""The endpoint behind the gateway. Nothing is retried here: the caller's SDK does that."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import httpx

from turnlog.errors import UpstreamFailed

_CONNECT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 30  # spans the pause between two turns, and saves the next a handshake
_RELAYED = (
    b"content-type",
    b"retry-after",
    b"x-should-retry",
    b"ratelimit",
    b"x-ratelimit-",
    b"anthropic-ratelimit-",
    b"openai-processing-ms",
)


class Answer:
    """A response whose body is still to come."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self.status = response.status_code
        self.is_json = "json" in response.headers.get("content-type", "").lower()
        headers = [(name.lower(), value) for name, value in response.headers.raw]
        self.headers = [(name, value) for name, value in headers if name.startswith(_RELAYED)]
        self.headers += [
            (b"x-upstream-request-id", value) for name, value in headers if name == b"x-request-id"
        ]

    async def chunks(self) -> AsyncIterator[bytes]:
        with _explaining_failures():
            async for chunk in self._response.aiter_bytes():
                yield chunk

    async def aclose(self) -> None:
        """Before the end of the body, this hangs up, so that the model stops writing."""
        await self._response.aclose()


class Upstream:
    def __init__(self, url: str, api_key: str | None, timeout_seconds: float) -> None:
        self._url = url
        # A compressed stream would arrive in bursts.
        self._headers = {"content-type": "application/json", "accept-encoding": "identity"}
        if api_key:
            self._headers["authorization"] = f"Bearer {api_key}"
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(timeout_seconds, connect=_CONNECT_SECONDS),
            # A reply holds its connection for minutes, so a cap would queue callers unseen.
            limits=httpx.Limits(max_keepalive_connections=32, keepalive_expiry=_KEEP_ALIVE_SECONDS),
        )

    async def send(self, body: bytes) -> Answer:
        with _explaining_failures():
            base = httpx.URL(self._url)
            # httpx logs the URL, so credentials travel apart from it.
            url = base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions", userinfo=b"")
            request = self._client.build_request("POST", url, headers=self._headers, content=body)
            auth = (base.username, base.password) if base.userinfo else None
            return Answer(await self._client.send(request, auth=auth, stream=True))

    async def aclose(self) -> None:
        await self._client.aclose()


@contextmanager
def _explaining_failures() -> Iterator[None]:
    # `from None`, since the text of these errors can hold the URL or a header.
    try:
        yield
    except (httpx.RequestError, httpx.InvalidURL, UnicodeError) as error:
        raise UpstreamFailed(_explanation(error)) from None


def _explanation(error: Exception) -> str:
    match error:
        case httpx.ConnectError() | httpx.ConnectTimeout() | httpx.ProxyError():
            return (
                "Could not connect to the model. Check that it is running at TURNLOG_GATEWAY_URL "
                "and, over HTTPS, that its certificate is trusted."
            )
        case httpx.TimeoutException():
            return "The model fell silent. Try again, or raise TURNLOG_GATEWAY_TIMEOUT_SECONDS."
        case httpx.NetworkError() | httpx.RemoteProtocolError() | httpx.DecodingError():
            return f"The model's answer broke off ({type(error).__name__}). Try again."
    return (
        "No request can be made to the model. TURNLOG_GATEWAY_URL must be an http or https URL, "
        "and TURNLOG_GATEWAY_API_KEY one line of ASCII."
    )

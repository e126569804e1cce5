"""The running service that the client commands talk to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any
from urllib.parse import quote

import httpx
import typer
from dotenv import dotenv_values

from turnlog import jsontext
from turnlog.cli.output import Failure
from turnlog.jsontext import JsonObject

_DEFAULT_URL = "http://127.0.0.1:8000"
_PAGE = 500
# An import or a sweep answers only when it is done, however large it is.
_TIMEOUTS = {"GET": httpx.Timeout(120, connect=5), "POST": httpx.Timeout(None, connect=5)}

Url = Annotated[
    str | None,
    typer.Option("--url", help=f"The service: TURNLOG_URL, else {_DEFAULT_URL}."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one value a line.")]


class Refusal(Failure):
    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.code = status, code


class Remote:
    def __init__(self, client: httpx.Client) -> None:
        self._client = client

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        with self._client.stream(method, path, timeout=_TIMEOUTS[method], **options) as response:
            if not response.is_success:
                raise _refusal(response)
            yield response

    def call(self, method: str, path: str, **options: Any) -> JsonObject:
        with self.stream(method, path, **options) as response:
            return _read(response)

    def items(
        self, path: str, field: str, query: JsonObject, limit: int | None = None
    ) -> Iterator[list[JsonObject]]:
        """A paged list, a page at a time."""
        cursor = None
        while limit != 0:
            paging = {"limit": min(limit or _PAGE, _PAGE), "cursor": cursor}
            page = self.call("GET", path, params=given(query | paging))
            yield page[field]
            if (cursor := page["next_cursor"]) is None:
                return
            limit = limit and limit - len(page[field])


@contextmanager
def connect(url: str | None) -> Iterator[Remote]:
    """Whatever fails in the block, on the network or in a file, becomes a `Failure`."""
    url, key = url or _setting("TURNLOG_URL") or _DEFAULT_URL, _setting("TURNLOG_API_KEY")
    try:
        headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
        address = httpx.URL(url)
        if address.scheme not in ("http", "https") or not address.host:
            raise httpx.InvalidURL(f"it must look like {_DEFAULT_URL}")
        shown = address.copy_with(userinfo=b"")
        # Loading certificates takes longer than most commands, and redirects are not followed.
        verify = address.scheme == "https"
        with httpx.Client(base_url=address, headers=headers, verify=verify) as client:
            yield Remote(client)
    except httpx.InvalidURL as error:
        raise Failure(f"The URL is not valid: {error}. Check --url or TURNLOG_URL.") from None
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise Failure(
            f"Cannot reach {shown} ({error}). Start the service with `turnlog serve`, or name it "
            "with --url or TURNLOG_URL."
        ) from None
    except httpx.LocalProtocolError:  # its text would show the key
        raise Failure("TURNLOG_API_KEY holds a character that a header cannot.") from None
    except httpx.RequestError as error:
        raise Failure(f"The connection to {shown} broke: {error}") from None
    except BrokenPipeError:  # the reader has seen enough, and typer ends quietly
        raise
    except OSError as error:
        raise Failure(f"{error.filename or 'Cannot go on'}: {error.strerror}.") from None
    except UnicodeEncodeError:
        raise Failure("An argument is not valid Unicode text.") from None


def session_path(session_id: str, route: str) -> str:
    # With its dots encoded, an id such as `..` cannot lead to another route.
    return f"/v1/sessions/{quote(session_id, safe='').replace('.', '%2E')}/{route}"


def given(query: JsonObject) -> JsonObject:
    return {name: value for name, value in query.items() if value is not None}


def _setting(name: str) -> str:
    try:
        value = os.environ.get(name) or dotenv_values(".env", encoding="utf-8-sig").get(name)
    except UnicodeError:
        raise Failure("`.env` is not UTF-8. Save it as that.") from None
    return (value or "").strip()


def _read(response: httpx.Response) -> JsonObject:
    try:
        answer = jsontext.loads(response.read())
    except ValueError:
        answer = None
    if isinstance(answer, dict) and (response.is_success or {"code", "detail"} <= answer.keys()):
        return answer
    raise Failure(
        f"The answer, with status {response.status_code}, is not turnlog's. Check --url or "
        "TURNLOG_URL."
    )


def _refusal(response: httpx.Response) -> Failure:
    problem = _read(response)
    sent_key = "Authorization" in response.request.headers
    cause = "refused the key" if sent_key else "needs a key"
    detail = {
        "unauthorized": f"The service {cause} (401). Set TURNLOG_API_KEY to a valid one.",
        "route_not_found": "The service has no such route. Check --url or TURNLOG_URL.",
    }.get(problem["code"])
    return Refusal(response.status_code, problem["code"], detail or problem["detail"])

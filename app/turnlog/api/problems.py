"""Errors as RFC 9457 problem details."""

from http import HTTPStatus

from starlette.responses import Response

from turnlog import jsontext
from turnlog.errors import TurnlogError

PROBLEM_JSON = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem(
    status: int, code: str, detail: str, headers: dict[str, str] | None = None, **extensions: int
) -> Response:
    body = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": detail,
        **extensions,
    }
    headers = headers or _HEADERS.get(status)
    return Response(jsontext.dumps_well_formed(body), status, headers, PROBLEM_JSON)


def problem_for(error: TurnlogError) -> Response:
    return problem(error.status, error.code, error.detail, None, **error.extensions)

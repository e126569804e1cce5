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


def no_route(allowed: str) -> Response:
    """`allowed` lists the methods that the path takes, if any."""
    if not allowed:
        return problem(404, "route_not_found", "There is no such route. /docs lists them all.")
    return problem(405, "method_not_allowed", f"This route takes {allowed}.", {"Allow": allowed})

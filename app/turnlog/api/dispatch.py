"""The way in for every `/v1` request: route it, let it in, run it, count it and log it."""

import logging
import re
from collections.abc import Iterable
from functools import cache
from random import getrandbits
from time import perf_counter
from typing import Any
from urllib.parse import unquote

from fastapi.routing import APIRoute
from prometheus_client import Histogram
from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog import metrics
from turnlog.api.access import Access, require
from turnlog.api.binding import Operation
from turnlog.api.call import Call, ClientGone, HeldBodies
from turnlog.api.openai_errors import readable_at
from turnlog.api.problems import no_route, problem, problem_for
from turnlog.errors import TurnlogError
from turnlog.logs import request_id

_GIVEN_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_PARAMETER = "{}"

log = logging.getLogger(__name__)


class Node:
    """One segment of the routes' paths."""

    def __init__(self) -> None:
        self.children: dict[str, Node] = {}
        self.parameter = ""
        self.operations: dict[str, Operation] = {}


class Dispatcher:
    def __init__(
        self, routes: Iterable[APIRoute], access: Access, others: ASGIApp, *, access_log: bool
    ) -> None:
        self._access, self._others, self._access_log = access, others, access_log
        self._bodies = HeldBodies()
        self._root = Node()
        for route in routes:
            node = self._root
            for segment in route.path.split("/"):
                is_parameter = segment.startswith("{")
                node = node.children.setdefault(_PARAMETER if is_parameter else segment, Node())
                node.parameter = segment.strip("{}") if is_parameter else ""
            node.operations |= dict.fromkeys(route.methods or (), Operation(route))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/v1/"):
            return await self._others(scope, receive, send)
        started = perf_counter()
        headers = dict(scope["headers"])
        given = headers.get(b"x-request-id")
        id = given if given and _GIVEN_REQUEST_ID.fullmatch(given) else b"%016x" % getrandbits(64)
        request_id.set(id)
        operations, path = self._route(scope["raw_path"])
        operation = operations.get(scope["method"])
        try:
            ctx, held = self._access.identify(headers)
            if operation is None:
                response: Any = no_route(", ".join(operations))
            else:
                require(held, operation.scope)
                call = Call(ctx, held, headers, receive, self._bodies)
                try:
                    response = await operation.run(call, path, scope["query_string"])
                finally:
                    self._bodies.size -= call.held
        except TurnlogError as error:
            response = problem_for(error)
        except ClientGone:
            return None
        except Exception:
            log.exception("request failed")
            response = problem(500, "internal_error", f"See the log for request {id.decode()}.")

        response = readable_at(scope["raw_path"], response)
        name, status = operation.name if operation else "unknown", response.status_code
        seconds = perf_counter() - started
        _requests(name, status).observe(seconds)
        if self._access_log or status >= 500:
            fields = {"operation": name, "status": status, "ms": round(seconds * 1000, 2)}
            log.info("request", extra=fields)
        response.raw_headers.append((b"x-request-id", id))
        await response(scope, receive, send)
        return None

    def _route(self, raw_path: bytes) -> tuple[dict[str, Operation], dict[str, Any]]:
        """The path is split before it is decoded, so that an id cannot pose as a route."""
        if raw_path.endswith(b"/"):  # a stray slash, and not an empty id
            return {}, {}
        node, path = self._root, {}
        for segment in raw_path.decode("latin-1").split("/"):
            child = node.children.get(segment) or node.children.get(_PARAMETER)
            if child is None:
                return {}, {}
            node = child
            if node.parameter:
                path[node.parameter] = unquote(segment, errors="surrogateescape")
        return node.operations, path


@cache
def _requests(operation: str, status: int) -> Histogram:
    return metrics.REQUESTS.labels(operation, status)

"""Fills an endpoint's parameters from a request, as its signature declares them.

FastAPI reads the same signatures for the OpenAPI document. Its own binding costs more than the
SQL of most requests, parses JSON lossily, and reads a body before anyone has checked its sender.
"""

from collections.abc import Awaitable, Callable
from inspect import Parameter, signature
from typing import Any, get_args, get_origin
from urllib.parse import parse_qsl

from fastapi import params
from fastapi.routing import APIRoute
from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.types import ASGIApp

from turnlog import jsontext
from turnlog.api.call import Call
from turnlog.domain.fields import ID_RULE, describe, is_id
from turnlog.errors import EventNotFound, InvalidRequest, MalformedRequest, SessionNotFound
from turnlog.service.context import compute
from turnlog.settings import Scope, Settings


class Operation:
    def __init__(self, route: APIRoute) -> None:
        self.name = route.name
        self._endpoint: Callable[..., Awaitable[ASGIApp]] = route.endpoint
        parameters = signature(route.endpoint).parameters
        self.scope: Scope = _marker(parameters["call"]).scopes[0]
        self._query = _model(parameters.get("query"))
        self._lists = _list_fields(self._query)
        self._body = _model(parameters.get("body"))
        self._body_optional = "body" in parameters and parameters["body"].default is None
        self._headers = [
            (name, marker.alias, marker.alias.lower().encode(), TypeAdapter(parameter.annotation))
            for name, parameter in parameters.items()
            if isinstance(marker := _marker(parameter), params.Header) and marker.alias
        ]

    async def run(self, call: Call, path: dict[str, Any], query_string: bytes) -> ASGIApp:
        """`path` holds the path's parameters, and becomes the endpoint's arguments."""
        arguments = path
        _check_ids(path, creating=self._body is not None)
        if query_string or self._query is not None:
            query = self._read_query(query_string)
            if query is not None:
                arguments["query"] = query
        for name, title, key, adapter in self._headers:
            if key in call.headers:
                arguments[name] = _read_header(title, call.headers[key], adapter)
        if self._body is not None:
            data = await call.read_body()
            if data or not self._body_optional:
                settings = call.ctx.settings
                arguments["body"] = await compute(len(data), _read_body, self._body, data, settings)
        return await self._endpoint(call=call, **arguments)

    def _read_query(self, query_string: bytes) -> BaseModel | None:
        try:
            pairs = parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict")
        except UnicodeError:
            raise InvalidRequest("The query string must be percent-encoded UTF-8.") from None
        values: dict[str, Any] = {}
        for name, value in pairs:
            if name in self._lists:
                values.setdefault(name, []).append(value)
            elif self._query is None:
                raise InvalidRequest(f"{name[:80]}: this route takes no query parameters.")
            elif name in values:
                raise InvalidRequest(f"{name[:80]}: send this query parameter only once.")
            else:
                values[name] = value
        return None if self._query is None else _validate(self._query, values)


def _marker(parameter: Parameter) -> Any:
    markers = getattr(parameter.annotation, "__metadata__", [None])
    return markers[-1]


def _model(parameter: Parameter | None) -> type[BaseModel] | None:
    """The model in `Model`, `Model | None` or `Annotated[…]` of either."""
    if parameter is None:
        return None
    annotation = parameter.annotation
    while get_origin(annotation) is not None:
        annotation = get_args(annotation)[0]
    assert issubclass(annotation, BaseModel)
    return annotation  # type: ignore[no-any-return]


def _list_fields(model: type[BaseModel] | None) -> set[str]:
    def is_list(annotation: Any) -> bool:
        return get_origin(annotation) is list or any(map(is_list, get_args(annotation)))

    fields = model.model_fields if model else {}
    return {name for name, field in fields.items() if is_list(field.annotation)}


def _check_ids(path: dict[str, str], *, creating: bool) -> None:
    if "session_id" in path and not is_id(path["session_id"]):
        if creating:
            raise InvalidRequest(f"session_id: {ID_RULE}.")
        raise SessionNotFound(path["session_id"][:300])
    if "event_id" in path and not is_id(path["event_id"]):
        raise EventNotFound("No event has such an id.")


def _read_header(title: str, value: bytes, adapter: TypeAdapter[Any]) -> Any:
    try:
        return adapter.validate_python(value.decode(errors="replace"))
    except ValidationError as error:
        raise InvalidRequest(f"{title}: {describe(error)}") from None


def _read_body(model: type[BaseModel], data: bytes, settings: Settings) -> BaseModel:
    if not data:
        raise MalformedRequest("This route needs a JSON object as its body. `{}` is the least.")
    return _validate(model, jsontext.parse(data, max_depth=settings.max_json_depth), settings)


def _validate(model: type[BaseModel], value: Any, settings: Settings | None = None) -> BaseModel:
    try:
        return model.model_validate(value, context=settings)
    except ValidationError as error:
        raise InvalidRequest(describe(error)) from None

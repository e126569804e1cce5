"""Declares an operation for the OpenAPI document: its answer, an example and its errors."""

from collections import defaultdict
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel

from turnlog import errors
from turnlog.api.problems import PROBLEM_JSON

Errors = tuple[type[errors.TurnlogError], ...]

OF_A_SESSION = (errors.SessionNotFound, errors.SessionExpired)
OF_AN_APPEND = (
    *OF_A_SESSION,
    errors.SystemMessageNotAllowed,
    errors.SummarizerNotConfigured,
    errors.PrincipalMismatch,
    errors.VersionConflict,
    errors.EventIdConflict,
)
_OF_EVERY_CALL: Errors = (
    errors.Unauthorized,
    errors.Forbidden,
    errors.InvalidRequest,
    errors.Unavailable,
)
_OF_A_BODY: Errors = (errors.MalformedRequest, errors.TooLarge)


def new_router(tag: str) -> APIRouter:
    """An operation's id is the name of its function."""
    return APIRouter(prefix="/v1", tags=[tag], generate_unique_id_function=lambda route: route.name)


def declares(
    answer: type[BaseModel] | None,
    example: Any,
    *raises: type[errors.TurnlogError],
    request: Any = None,
    status: int = 200,
    media_type: str = "application/json",
) -> dict[str, Any]:
    """Arguments for a route's decorator. `request` is an example of the JSON body, if any."""
    codes: dict[int, list[str]] = defaultdict(list)
    for error in (*raises, *_OF_EVERY_CALL, *(_OF_A_BODY if request is not None else ())):
        codes[error.status].append(f"`{error.code}`")
    problem = {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    responses: dict[int, Any] = {
        failure: {"description": ", ".join(codes[failure]), "content": problem}
        for failure in sorted(codes)
    }
    declared: dict[str, Any] = {
        "response_model": answer,
        "status_code": status,
        "responses": responses,
    }
    if example is not None:
        responses[status] = {"content": {media_type: {"example": example}}}
    if media_type != "application/json":
        responses[status]["content"][media_type]["schema"] = {"type": "string"}
        declared["response_class"] = Response
    if request is not None:
        body = {"content": {"application/json": {"example": request}}}
        declared["openapi_extra"] = {"requestBody": body}
    return declared

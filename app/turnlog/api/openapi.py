"""The OpenAPI document, generated from the routes."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi.openapi.utils import get_openapi

from turnlog.api.answers import Problem
from turnlog.api.routes import ROUTES

_DESCRIPTION = (
    "Keeps the conversations of LLM agents in an append-only log, and hands back what the model "
    "should see next. In a request, null means absent, except in PATCH."
)


@cache
def openapi_document() -> dict[str, Any]:
    document = get_openapi(
        title="turnlog",
        version=version("turnlog"),
        description=_DESCRIPTION,
        routes=ROUTES,
        separate_input_output_schemas=False,
    )
    problem = Problem.model_json_schema()
    for field in problem["properties"].values():
        field.pop("default", None)
    document["components"]["schemas"]["Problem"] = problem
    for path in document["paths"].values():
        for operation in path.values():
            for parameter in operation.get("parameters", ()):
                _remove_null(parameter["schema"])
    return document


def _remove_null(schema: dict[str, Any]) -> None:
    """A parameter can be absent, but a URL has no way to say null."""
    if "anyOf" in schema:
        (only,) = [option for option in schema.pop("anyOf") if option != {"type": "null"}]
        schema |= only

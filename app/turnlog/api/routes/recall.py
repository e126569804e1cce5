"""Search, and the tools with which a model looks up what it no longer sees."""

import asyncio
from importlib import import_module
from typing import Annotated, Any, Literal, Self

from fastapi import Path, Query, Response
from pydantic import ConfigDict, model_validator

from turnlog import errors, jsontext
from turnlog.api import answers
from turnlog.api.call import Reader, SessionId
from turnlog.api.contract import OF_A_SESSION, declares, new_router
from turnlog.api.examples import EVENT
from turnlog.api.queries import Paging
from turnlog.api.wire import Json, wire_event
from turnlog.domain.criteria import Criteria
from turnlog.domain.fields import FreeObject, Input, NonBlank
from turnlog.domain.recall.tools import CONVERSATION_SEARCH, find_tool, offered
from turnlog.formats import DEFAULT_FORMAT
from turnlog.formats.neutral import Format
from turnlog.formats.tools import definition
from turnlog.service import recall, search
from turnlog.service.context import compute
from turnlog.service.reads import DEFAULT_LIMIT
from turnlog.service.sessions import get_session

router = new_router("Recall")


class SearchQuery(Paging, Criteria):
    principal_name: NonBlank
    order: Literal["asc", "desc"] | None = None
    """By timestamp: oldest first when absent."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.searches_text:
            raise ValueError("send a `keyword` or a `pattern`")
        return self


class ToolQuery(Input):
    model_config = ConfigDict(strict=False)

    cross_session: bool | None = None
    """Allows `cross_session_search`, which reads the principal's other sessions."""


class DefinitionQuery(ToolQuery):
    format: Format | None = None
    """`openai-chat` when absent."""


class SearchPage(answers.Answer):
    events: list[answers.Event]
    next_cursor: str | None


class ToolList(answers.Answer):
    tools: list[FreeObject]
    """Goes to the provider as it is."""


class ToolResult(answers.Answer):
    content: str
    """Goes to the model as the tool's output."""
    is_error: bool
    """The arguments were wrong, and `content` tells the model how to correct them."""


class McpMessage(answers.Answer):
    """JSON-RPC, as the Model Context Protocol defines it."""

    model_config = ConfigDict(extra="allow")

    jsonrpc: str


def _definitions(format: Format, *, cross_session: bool) -> dict[str, Any]:
    tools = offered(cross_session=cross_session)
    return {"tools": [definition(t.name, t.description, t.schema, format) for t in tools]}


def _with_free_body(declared: dict[str, Any]) -> dict[str, Any]:
    """For an endpoint that reads its own body, since it answers a wrong one in its own way."""
    body = declared["openapi_extra"]["requestBody"]
    body["required"] = True
    body["content"]["application/json"]["schema"] = {"type": "object", "additionalProperties": True}
    return declared


@router.get("/search", **declares(SearchPage, {"events": [EVENT], "next_cursor": None}))
async def search_events(call: Reader, query: Annotated[SearchQuery, Query()]) -> Json:
    """Finds messages in all live sessions of one principal, covered and rewound ones included."""
    hits, next_cursor = await search.search_events(
        call.ctx,
        query.principal_name,
        query,
        query.limit or DEFAULT_LIMIT,
        query.cursor,
        descending=query.order == "desc",
    )
    events = [wire_event(hit.event, hit.session_id) for hit in hits]
    return Json({"events": events, "next_cursor": next_cursor})


@router.get("/tools", **declares(ToolList, _definitions(DEFAULT_FORMAT, cross_session=False)))
async def list_tools(call: Reader, query: Annotated[DefinitionQuery, Query()]) -> Json:
    """The definitions of the recall tools, for a model call."""
    format = query.format or DEFAULT_FORMAT
    return Json(_definitions(format, cross_session=bool(query.cross_session)))


_run = declares(
    ToolResult,
    {
        "content": "Matches 1 to 1, newest first:\n"
        '[seq 1, 2027-01-02 09:30 UTC, from the user] "Where is my order?"',
        "is_error": False,
    },
    *OF_A_SESSION,
    request={"query": "order"},
)


@router.post("/sessions/{session_id}/tools/{name}", **_with_free_body(_run))
async def run_tool(
    call: Reader,
    session_id: SessionId,
    name: Annotated[str, Path(examples=[CONVERSATION_SEARCH.name])],
    query: Annotated[ToolQuery, Query()],
) -> Json:
    """Runs a recall tool. The body is the model's arguments, as it wrote them."""
    session = await get_session(call.ctx.store, session_id)
    tool = find_tool(name, cross_session=bool(query.cross_session))
    body = await call.read_body()
    arguments = await compute(len(body), _read_arguments, body, call.ctx.settings.max_json_depth)
    return Json(await recall.run_tool(call.ctx, session, tool, arguments))


def _read_arguments(body: bytes, max_depth: int) -> Any:
    """A model's JSON may be cut off. The tool then tells the model, and not the caller."""
    try:
        return jsontext.parse(body, max_depth=max_depth)
    except errors.MalformedRequest:
        return None


_mcp = declares(
    McpMessage,
    {"jsonrpc": "2.0", "id": 1, "result": {}},
    *OF_A_SESSION,
    request={"jsonrpc": "2.0", "id": 1, "method": "ping"},
)
_mcp["responses"][202] = {"description": "A notification was accepted."}
for _status in (400, 404, 406, 415):
    _refusal = _mcp["responses"].setdefault(_status, {"description": "Refused by the protocol."})
    _refusal["content"] = {**_refusal.get("content", {}), "application/json": {"schema": {}}}


@router.post("/sessions/{session_id}/mcp", summary="Call MCP", **_with_free_body(_mcp))
async def call_mcp(
    call: Reader, session_id: SessionId, query: Annotated[ToolQuery, Query()]
) -> Response:
    """The recall tools as an MCP server, over stateless streamable HTTP."""
    session = await get_session(call.ctx.store, session_id)
    body = await call.read_body()
    # In a thread, so that other requests are served during the first, slow import.
    await asyncio.to_thread(import_module, "turnlog.api.mcp_server")
    from turnlog.api import mcp_server

    return await mcp_server.answer(call, session, body, cross_session=bool(query.cross_session))

"""An OpenAI base URL with memory."""

from contextlib import AsyncExitStack
from typing import Annotated
from urllib.parse import unquote

from fastapi import Header
from pydantic import AfterValidator

from turnlog import errors
from turnlog.api import answers
from turnlog.api.call import IdempotencyKey, SessionId, Writer
from turnlog.api.contract import OF_A_SESSION, declares, new_router
from turnlog.api.examples import COMPLETION, QUESTION
from turnlog.api.relay import Relay, while_connected
from turnlog.domain.chat_request import ChatRequest
from turnlog.domain.fields import Size
from turnlog.service import gateway

router = new_router("Gateway")


def _read_name(header: str) -> str:
    """Most clients can send only ASCII in a header."""
    name = unquote(header)
    # Bytes that are not UTF-8 read as U+FFFD, which would give two people one name.
    if "\ufffd" in name or not name.strip():
        raise ValueError("must be a name that is not blank, in percent-encoded UTF-8")
    return name


Principal = Annotated[
    Annotated[str, AfterValidator(_read_name)] | None,
    Header(
        alias="Turnlog-Principal",
        description="The session's `principal_name`, in percent-encoded UTF-8.",
    ),
]
TokenBudget = Annotated[
    Size | None,
    Header(
        alias="Turnlog-Token-Budget",
        description="For the messages and the tools together. TURNLOG_TOKEN_BUDGET when absent.",
    ),
]

_declared = declares(
    answers.ChatCompletion,
    COMPLETION,
    *OF_A_SESSION,
    errors.PromptTooLarge,
    errors.GatewayNotConfigured,
    errors.HistoryDiverged,
    errors.PrincipalMismatch,
    errors.EventIdConflict,
    errors.UpstreamFailed,
    request={"model": COMPLETION["model"], "messages": [QUESTION]},
)
_declared["responses"][200]["content"]["text/event-stream"] = {"schema": {"type": "string"}}
_declared["responses"]["default"] = {
    "description": "The model's own error, as it came",
    "content": {"application/json": {"schema": {"type": "object", "additionalProperties": True}}},
}


@router.post("/sessions/{session_id}/openai/chat/completions", **_declared)
async def create_chat_completion(
    call: Writer,
    session_id: SessionId,
    body: ChatRequest,
    principal: Principal = None,
    token_budget: TokenBudget = None,
    idempotency_key: IdempotencyKey = None,
) -> Relay:
    """Forwards the request with the session's prompt, and stores what is new with the reply.

    A call that fails or is abandoned stores nothing. Any OpenAI client can make it, with
    `/v1/sessions/{session_id}/openai` as its base URL.
    """
    options = gateway.Options(principal, token_budget, idempotency_key)
    async with AsyncExitStack() as cleanup:
        reply = await while_connected(
            call.receive,
            gateway.create_chat_completion(call.ctx, session_id, body, options, call.size, cleanup),
        )
        return Relay(reply, cleanup.pop_all())

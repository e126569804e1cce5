"""LangChain's messages as Chat Completions messages, and back."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, cast
from uuid import NAMESPACE_URL, uuid4, uuid5

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    convert_to_messages,
    convert_to_openai_messages,
)

from turnlog_client.answers import JsonObject
from turnlog_client.options import NewEvent


def to_events(session_id: str, message: AnyMessage) -> list[NewEvent]:
    """Their ids follow from the message's, so that sending it again stores nothing."""
    name = f"{session_id}/{message.id or uuid4()}"
    parts = [_reply(message)] if isinstance(message, AIMessage) else _chat(message)
    return [
        {"id": str(uuid5(NAMESPACE_URL, f"{name}/{position}")), "message": part}
        for position, part in enumerate(parts)
    ]


def to_langchain(prompt: list[JsonObject], state: Sequence[AnyMessage]) -> list[AnyMessage]:
    """The replies of the running turn go back as LangChain holds them, if the prompt left them be.

    Providers want their own blocks back, such as signed reasoning, until the turn is over.
    """
    turn = takewhile(lambda message: not isinstance(message, HumanMessage), reversed(state))
    replies = [message for message in turn if isinstance(message, AIMessage)]
    messages = convert_to_messages([{"content": "", **message} for message in prompt])
    by_call = {reply.tool_calls[0]["id"]: reply for reply in replies if reply.tool_calls}
    for position, message in reversed(list(enumerate(messages))):
        if isinstance(message, HumanMessage):
            break
        if isinstance(message, AIMessage) and message.tool_calls:
            reply = by_call.get(message.tool_calls[0]["id"])
            if reply and (reply.text, reply.tool_calls) == (message.text, message.tool_calls):
                messages[position] = reply
    return cast(list[AnyMessage], messages)


def _chat(message: AnyMessage) -> list[JsonObject]:
    return convert_to_openai_messages([message])


def _reply(message: AIMessage) -> JsonObject:
    """Its text, reasoning text and calls. A provider's own blocks have no place in this format."""
    [reply] = _chat(message.model_copy(update={"content": str(message.text)}))
    thoughts = [b.get("reasoning") for b in message.content_blocks if b["type"] == "reasoning"]
    if reasoning := "\n\n".join(filter(None, thoughts)):
        reply["reasoning_content"] = reasoning
    for call in message.invalid_tool_calls:
        function: dict[str, Any] = {"name": call["name"] or "", "arguments": call["args"] or ""}
        broken = {"type": "function", "id": call["id"] or "", "function": function}
        reply.setdefault("tool_calls", []).append(broken)
    return reply

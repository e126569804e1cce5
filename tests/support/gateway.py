"""Calls to the gateway, and the pieces of a model's stream."""

import json

from tests.support.api import names, ok, refused, say

ROUTE = "/openai/chat/completions"
DONE = b"data: [DONE]\n\n"


async def complete(chat, messages, headers=None, **fields):
    """`messages` may be in the shorthand of `say`."""
    messages = say(messages) if isinstance(messages, str) else messages
    return await chat.post(ROUTE, headers, model="m", messages=messages, **fields)


async def logged(chat) -> str | None:
    """None when the session does not exist."""
    return None if (await chat.get()).status_code == 404 else names(await chat.log())


def chunks_of(response) -> list:
    assert response.headers["content-type"] == "text/event-stream", response.text
    lines = [line[6:] for line in response.content.splitlines() if line.startswith(b"data: ")]
    return ["[DONE]" if line == b"[DONE]" else json.loads(line) for line in lines]


def reply_text(response) -> str:
    """Of a reply that finished, streamed or not."""
    if response.headers["content-type"] != "text/event-stream":
        return ok(response)["choices"][0]["message"]["content"]
    *chunks, done = chunks_of(response)
    assert done == "[DONE]"
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    assert choices[-1]["finish_reason"]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


def failed(response, status: int, code: str, *mentions: str) -> None:
    """An error as OpenAI's clients read it. In a stream, it stands in place of the finish."""
    if response.headers["content-type"] == "text/event-stream":
        *chunks, last = chunks_of(response)
        assert not any(choice["finish_reason"] for chunk in chunks for choice in chunk["choices"])
        error = last["error"]
    else:
        error = refused(response, status, code)["error"]
        assert response.headers.get("x-should-retry") == ("false" if status < 500 else None)
    assert error["code"] == code, error
    assert all(word in error["message"] for word in mentions), error


def delta(finish_reason=None, **fields) -> dict:
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}

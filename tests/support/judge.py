"""Would the provider take this prompt? A judge that shares no code with the service.

`violations` applies the providers' known causes of HTTP 400, and `type_errors` the request types
of their official packages. A rule is relaxed only where a recorded request that the provider
accepted breaks it; those places say "Seen accepted". Types that no rule names pass.

What the prompt alone cannot show is not judged: whether a signature still holds, whether an item
has lost the reasoning before it, and whether the provider has stored a reasoning item.
"""

import json
import re
from collections import Counter
from functools import cache, lru_cache
from itertools import groupby
from typing import Any, get_args

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema

_MAX_CALL_ID = 64
_PART_TYPES = {
    "openai-chat": {"text", "image_url", "input_audio", "file", "refusal"},
    "openai-responses": {"input_text", "input_image", "input_file", "input_audio"}
    | {"output_text", "refusal"},
    "anthropic": {"text", "image", "document", "tool_use", "tool_result"}
    | {"thinking", "redacted_thinking"},
}
_KNOWN_PARTS = set().union(*_PART_TYPES.values())


def violations(format: str, messages: list, system: Any = None) -> list[str]:
    """Each broken rule, as `rule: where`. Empty if the provider would take the prompt."""
    rules = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic}[format]
    found = []
    if re.search("[\ud800-\udfff]", _dump([messages, system])):
        found.append("half surrogate: in the prompt")
    if system is not None and format != "anthropic":
        found.append("misplaced system: only Anthropic takes it beside the messages")
    if not all(isinstance(message, dict) for message in messages):
        return [*found, "bad shape: a message is no object"]
    found += rules(messages)
    if format == "anthropic":
        found += _system_and_cache_markers(messages, system)
    return found


# What the formats share


def _dump(value):
    # Exact JSON holds its fractions as Decimal.
    return json.dumps(value, ensure_ascii=False, default=float)


def _objects(value):
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _is_blank(text):
    return not isinstance(text, str) or not text.strip()


def _repeated(what, ids):
    counts = Counter(map(repr, ids))
    return [f"duplicate id: {what} {id}" for id, count in counts.items() if count > 1]


def _rejected(at, holder, always=(), if_null=()):
    for name, value in holder.items():
        if name in always or (value is None and name in if_null):
            yield f"rejected field: {name} at {at}"


def _content(at, content, allowed):
    """Content is a string, or parts of which those with a known type are `allowed` here."""
    if isinstance(content, str):
        return
    if not isinstance(content, list) or len(_objects(content)) < len(content):
        yield f"bad shape: content at {at}"
    for part in _objects(content):
        kind = part.get("type")
        if _is_blank(kind):
            yield f"bad shape: a part without a type at {at}"
        elif kind in _KNOWN_PARTS - allowed:
            yield f"misplaced part: {kind} at {at}"
        elif kind in ("text", "input_text", "output_text") and not isinstance(
            part.get("text"), str
        ):
            yield f"bad shape: {kind} without text at {at}"


def _call_id(at, call_id):
    if _is_blank(call_id) or len(call_id) > _MAX_CALL_ID:
        yield f"bad call id: {call_id!r} at {at}"


def _function(at, function):
    if not isinstance(function, dict) or _is_blank(function.get("name")):
        yield f"bad shape: a call without a name at {at}"
        return
    yield from _rejected(at, function, ["parsed_arguments"])
    try:
        # `int` refuses NaN and Infinity, which are not JSON.
        json.loads(function.get("arguments"), parse_constant=int, parse_int=str)
    except (TypeError, ValueError):
        yield f"bad arguments: not a string of JSON at {at}"


def _answer(at, open_calls, call_id):
    if call_id in open_calls:
        open_calls.remove(call_id)
        return []
    return [f"orphan result: {call_id!r} at {at}"]


def _unanswered(open_calls):
    return [f"unanswered call: {call_id!r}" for call_id in open_calls]


# Chat Completions

_CHAT_PARTS = {
    "system": {"text"},
    "developer": {"text"},
    "user": _PART_TYPES["openai-chat"] - {"refusal"},
    "assistant": {"text", "refusal"},
    "tool": {"text"},
    "function": set(),
}


def _chat(messages):
    open_calls, call_ids = [], []
    for at, message in enumerate(messages):
        yield from _chat_message(at, message)
        if message.get("role") == "tool":
            yield from _answer(at, open_calls, message.get("tool_call_id"))
        else:
            yield from _unanswered(open_calls)
            open_calls = [call.get("id") for call in _objects(message.get("tool_calls"))]
            call_ids += open_calls
    yield from _unanswered(open_calls)
    yield from _repeated("call", call_ids)


def _chat_message(at, message):
    role, content, calls = message.get("role"), message.get("content"), message.get("tool_calls")
    if role not in list(_CHAT_PARTS):
        yield f"bad role: {role!r} at {at}"
        return
    yield from _rejected(
        at,
        message,
        ["annotations", "parsed", *(() if role == "assistant" else ["tool_calls"])],
        if_null=["tool_calls", "audio", "function_call", "refusal"],
    )
    if isinstance(audio := message.get("audio"), dict):
        yield from _rejected(at, audio, audio.keys() - {"id"})
    if content is not None:
        yield from _content(at, content, _CHAT_PARTS[role])
    may_be_null = role == "function" or calls or message.get("function_call") or audio
    if content == [] or (content is None and not may_be_null):
        yield f"empty: content at {at}"
    if calls == []:
        yield f"empty: tool_calls at {at}"
    elif calls is not None and calls != _objects(calls):
        yield f"bad shape: tool_calls at {at}"
    for call in _objects(calls):
        yield from _call_id(at, call.get("id"))
        if _is_blank(call.get("type")):
            yield f"bad shape: a call without a type at {at}"
        elif call["type"] == "function":
            yield from _function(at, call.get("function"))


# Responses

_INPUT_PARTS = _PART_TYPES["openai-responses"] - {"output_text", "refusal"}


def _responses(items):
    open_calls, call_ids = [], []
    for at, item in enumerate(items):
        yield from _responses_item(at, item)
        if _kind(item) == "reasoning":
            yield from _reasoning(at, item, items[at + 1] if at + 1 < len(items) else None)
        elif item.get("execution") == "server":
            # Seen accepted: a tool search that the provider ran, without its output.
            continue
        elif _is_call(item):
            yield from _call_id(at, item.get("call_id"))
            open_calls.append(item.get("call_id"))
            call_ids.append(item.get("call_id"))
        elif _kind(item).endswith("_output"):
            # By id alone. Seen accepted: a function's output in answer to a tool search.
            yield from _answer(at, open_calls, item.get("call_id", item.get("id")))
    yield from _unanswered(open_calls)
    yield from _repeated("call", call_ids)
    yield from _repeated("item", [item["id"] for item in items if item.get("id") is not None])


def _kind(item):
    return str(item.get("type", "message"))


def _is_call(item):
    return _kind(item) == "function_call" or (_kind(item).endswith("_call") and "call_id" in item)


def _responses_item(at, item):
    kind, role = _kind(item), item.get("role")
    # Seen accepted: nulls in the items of the provider's own tools, and a call's null status.
    if kind in ("message", "reasoning", "function_call", "function_call_output"):
        nullable = {"status"} if kind == "function_call" else set()
        for holder in (item, *_objects(item.get("content")), *_objects(item.get("output"))):
            yield from _rejected(at, holder, ["parsed", "async_"], holder.keys() - nullable)
    if kind == "function_call":
        yield from _function(at, item)
    elif kind == "function_call_output":
        yield from _content(at, item.get("output"), _INPUT_PARTS)
    elif kind == "message":
        if role not in ("system", "developer", "user", "assistant"):
            yield f"bad role: {role!r} at {at}"
        yield from _rejected(at, item, ["tool_calls", "tool_call_id"])
        allowed = {"output_text", "refusal"} if role == "assistant" else _INPUT_PARTS
        yield from _content(at, item.get("content"), allowed)


def _reasoning(at, item, following):
    yield from _rejected(at, item, ["status"])
    if not isinstance(item.get("summary"), list):
        yield f"empty: reasoning without summary at {at}"
    if following is None or not _is_from_model(following):
        yield f"lone reasoning: nothing of the model's follows at {at}"
    # Seen accepted: reasoning and its following item, both without ids.
    elif item.get("id") and not following.get("id"):
        yield f"lone reasoning: the following item has lost its id at {at}"


def _is_from_model(item):
    if "role" in item:
        return item["role"] == "assistant"
    return not _kind(item).endswith(("_output", "_response"))


# Anthropic Messages

_THINKING = {"thinking", "redacted_thinking"}
_ANTHROPIC_PARTS = {
    "user": {"text", "image", "document", "tool_result"},
    "assistant": {"text", "tool_use", *_THINKING},
    "system": {"text"},
}


def _anthropic(messages):
    for at, message in enumerate(messages):
        yield from _anthropic_message(at, message)
    # The provider merges neighbours of one role.
    turns = [
        (role, [block for message in group for block in _blocks(message.get("content"))])
        for role, group in groupby(messages, key=lambda message: message.get("role"))
    ]
    yield from _turn_order(turns)
    yield from _tool_pairs(turns)
    yield from _server_tool_pairs(turns)


def _system_and_cache_markers(messages, system):
    # An empty string is as good as no system text.
    if system:
        yield from _content("system", system, {"text"})
        yield from _anthropic_blocks("system", _blocks(system))
    contents = [system, *(message.get("content") for message in messages)]
    markers = [
        block["cache_control"]
        for content in contents
        for block in _with_nested(_blocks(content))
        if isinstance(block.get("cache_control"), dict)
    ]
    if len(markers) > 4:
        yield f"cache_control: {len(markers)} markers"
    lasting = [marker.get("ttl") == "1h" for marker in markers]
    if lasting != sorted(lasting, reverse=True):
        yield "cache_control: 1h after 5m"


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else _objects(content)


def _with_nested(blocks):
    for block in blocks:
        yield from _with_nested(_objects(block.get("content")))
        yield block


def _anthropic_message(at, message):
    role, content = message.get("role"), message.get("content")
    if role not in list(_ANTHROPIC_PARTS):
        yield f"bad role: {role!r} at {at}"
        return
    if role != "system":
        yield from _rejected(at, message, message.keys() - {"role", "content"})
    if content == []:
        yield f"empty: content at {at}"
    yield from _content(at, content, _ANTHROPIC_PARTS[role])
    yield from _anthropic_blocks(at, _blocks(content))
    for block in _objects(content):
        if role == "user" and block.get("type") == "text" and block.get("citations"):
            yield f"rejected field: citations at {at}"


def _anthropic_blocks(at, blocks):
    for position, block in enumerate(blocks):
        yield from _rejected(
            at, block, ["parsed_output", "partial_json", "__json_buf", "index"], ["caller"]
        )
        match block.get("type"):
            case "text" if _is_blank(block.get("text")):
                if not (block.get("text") and _is_between_citations(blocks, position)):
                    yield f"empty: text at {at}"
            case "tool_use":
                if not re.fullmatch("[a-zA-Z0-9_-]+", str(block.get("id") or "")):
                    yield f"bad call id: {block.get('id')!r} at {at}"
                if _is_blank(block.get("name")):
                    yield f"bad shape: a call without a name at {at}"
                if not isinstance(block.get("input"), dict):
                    yield f"bad arguments: input is no object at {at}"
            case "tool_result":
                yield from _rejected(at, block, ["is_error"] if block.get("status") else [])
                yield from _content(at, block.get("content", ""), {"text", "image", "document"})
                yield from _anthropic_blocks(at, _objects(block.get("content")))
            case "thinking" | "redacted_thinking" as kind:
                if _is_blank(block.get("signature" if kind == "thinking" else "data")):
                    yield f"unsigned thinking: at {at}"
                if block.get("cache_control"):
                    yield f"cache_control: on thinking at {at}"


def _is_between_citations(blocks, position):
    """Seen accepted: white space as a block of its own, between two cited passages."""
    return 0 < position < len(blocks) - 1 and all(
        blocks[position + side].get("citations") for side in (-1, 1)
    )


def _turn_order(turns):
    roles = [role for role, _ in turns]
    for number, (role, blocks) in enumerate(turns):
        if role == "system" and (
            roles[:number][-1:] != ["user"] or roles[number + 1 :][:1] == ["user"]
        ):
            yield f"misplaced system: turn {number}"
        if role != "assistant" or not blocks:
            continue
        # Seen accepted: plain text of the assistant's as the first message.
        if number == 0 and any(block.get("type") != "text" for block in blocks):
            yield "bad start: the first message is not the user's"
        if number == len(turns) - 1 and str(blocks[-1].get("text"))[-1:].isspace():
            yield "bad end: the final assistant message ends in white space"


def _tool_pairs(turns):
    open_calls, running, calls = [], [], []
    for number, (_, blocks) in enumerate(turns):
        at = f"turn {number}"
        is_result = [block.get("type") == "tool_result" for block in blocks]
        if is_result != sorted(is_result, reverse=True):
            yield f"late result: after other content at {at}"
        for result in (block for block in blocks if block.get("type") == "tool_result"):
            call_id = result.get("tool_use_id")
            yield from _answer(at, running if call_id in running else open_calls, call_id)
            if result.get("status") == "running":
                running.append(call_id)
        yield from _unanswered(open_calls)
        uses = [block for block in blocks if block.get("type") == "tool_use"]
        open_calls = [use.get("id") for use in uses]
        yield from _repeated("call", open_calls)
        calls += [(use.get("id"), use.get("name")) for use in uses]
    yield from _unanswered(open_calls)
    # Seen accepted: an id used again in a later turn, for another tool.
    yield from _repeated("call", calls)


def _server_tool_pairs(turns):
    open_calls, call_ids, newest = [], [], []
    for number, (role, blocks) in enumerate(turns):
        if role == "assistant":
            newest = []
        for block in blocks:
            if str(block.get("type")).endswith("_tool_use"):
                for ids in (open_calls, call_ids, newest):
                    ids.append(block.get("id"))
            elif str(block.get("type")).endswith("_tool_result"):
                yield from _answer(f"turn {number}", open_calls, block.get("tool_use_id"))
    # Seen accepted: calls in the newest assistant turn that the provider has yet to run.
    yield from _unanswered(call_id for call_id in open_calls if call_id not in newest)
    yield from _repeated("call", call_ids)


# The official request types


def type_errors(format: str, messages: list, system: Any = None) -> list[str]:
    """Where the prompt departs from the official package's request types, unknown keys included.

    This is stricter than the providers, who accept some requests that their types do not. It is
    meant for converted prompts. For Anthropic, the beta types count too.
    """
    values = [(format, at, message) for at, message in enumerate(messages)]
    if system is not None:
        values.append(("anthropic-system", "system", system))
    return [
        f"{error} at {at}"
        for kind, at, value in values
        if (error := _type_error(kind, _dump(value)))
    ]


# The prompts of one conversation repeat most of their messages.
@lru_cache(maxsize=4096)
def _type_error(kind, text):
    value, failures = json.loads(text), []
    for validator in _validators(kind):
        try:
            validator.validate_python([value])
        except ValidationError as failure:
            failures.append(failure)
        else:
            return None
    errors = min((f.errors(include_url=False) for f in failures), key=_distance)
    return "; ".join(f"{'.'.join(map(str, e['loc'][1:]))}: {e['msg']}" for e in errors[:4])


def _distance(errors):
    """Ranks the members of a union, so that the report is about the one that was meant."""
    return sum(error["loc"][1:] in (("type",), ("role",)) for error in errors), len(errors)


@cache
def _validators(kind):
    config = ConfigDict(extra="forbid", strict=True, arbitrary_types_allowed=True)
    # In a list, since pydantic takes no config for a bare TypedDict.
    return [
        SchemaValidator(_tightened(TypeAdapter(list[member], config=config).core_schema))
        for member in _request_types(kind)
    ]


def _request_types(kind):
    # Imported here, as each package takes seconds to load.
    if kind == "openai-chat":
        from openai.types.chat import ChatCompletionMessageParam

        return get_args(ChatCompletionMessageParam)
    if kind == "openai-responses":
        from openai.types.responses import ResponseInputItemParam

        return get_args(ResponseInputItemParam)
    from anthropic.types import MessageParam, TextBlockParam
    from anthropic.types.beta import BetaMessageParam

    if kind == "anthropic-system":
        return str, list[TextBlockParam]
    return *get_args(MessageParam), *get_args(BetaMessageParam)


def _tightened(schema):
    """The schema with lists for iterables, whose items pydantic would check only when read."""
    if isinstance(schema, list | tuple):
        return type(schema)(map(_tightened, schema))
    if not isinstance(schema, dict):
        return schema
    if schema.get("type") == "model":
        # The packages also take their own response objects, which would let any key through.
        return core_schema.is_instance_schema(schema["cls"], ref=schema.get("ref"))
    copy = {key: _tightened(value) for key, value in schema.items()}
    return copy | {"type": "list", "strict": True} if copy.get("type") == "generator" else copy

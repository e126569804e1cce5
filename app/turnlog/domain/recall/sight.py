"""What the tools see of a message. Their own calls and results would crowd out what is sought."""

from collections.abc import Container
from typing import Any

from turnlog.domain.events import Excerpt
from turnlog.domain.outline import Outline
from turnlog.domain.recall.tools import TOOLS
from turnlog.formats.neutral import Call, Other, Part, Result


def is_conversation(outline: Outline | None) -> bool:
    return outline is not None and outline.role != "system" and not outline.synthetic


def own_calls(event: Excerpt) -> set[int]:
    """Which of a message's calls, by number, are to these tools."""
    return {number for number, call in enumerate(event.read_message().calls()) if _is_own(call)}


def visible_parts(event: Excerpt, own_results: Container[int]) -> list[Part]:
    """`own_results` are the numbers of the results that answer a call to these tools."""
    parts: list[Part] = []
    results = 0
    hosted: list[Any] = []  # the ids of own calls that the provider ran itself, over MCP
    for part in event.read_message().parts:
        match part:
            case Result():
                own, results = results in own_results, results + 1
            case Call():
                own = _is_own(part)
            case Other(raw) if isinstance(raw.get("name"), str):
                own = _is_own(Call("", raw["name"], raw.get("input", raw.get("arguments"))))
                hosted += [raw["id"]] if own and "id" in raw else []
            case Other(raw):
                own = "tool_use_id" in raw and raw["tool_use_id"] in hosted
            case _:
                own = False
        if not own:
            parts.append(part)
    return parts


def _is_own(call: Call) -> bool:
    """MCP clients prefix names. The arguments then tell ours from `calendar_read_event`."""
    for tool in TOOLS:
        if call.name.endswith(tool.name):
            required = next(iter(tool.arguments.model_fields))
            return call.name == tool.name or required in (call.arguments_object() or ())
    return False

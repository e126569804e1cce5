"""A tool's definition, as each provider takes it."""

from typing import assert_never

from turnlog.formats.neutral import Format
from turnlog.jsontext import JsonObject


def definition(name: str, description: str, schema: JsonObject, format: Format) -> JsonObject:
    named = {"name": name, "description": description}
    match format:
        case "openai-chat":
            return {"type": "function", "function": {**named, "parameters": schema}}
        case "openai-responses":
            # Strict is the default here, and would make every argument required.
            return {"type": "function", **named, "parameters": schema, "strict": False}
        case "anthropic":
            return {**named, "input_schema": schema}
        case _:
            assert_never(format)

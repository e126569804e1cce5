"""A tool-calling agent with a memory, on httpx alone. Run it twice: it remembers."""

import json
import os
import sys
from typing import Any

import httpx

TURNLOG = os.environ.get("TURNLOG_URL", "http://127.0.0.1:8000")
LLM = os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")
MODEL = os.environ.get("OPENAI_MODEL", "gpt-5-mini")
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]


def post(url: str, key: str | None, **body: Any) -> Any:
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    response = httpx.post(url, json=body, headers=headers, timeout=120)
    return response.json() if response.is_success else sys.exit(f"{url}: {response.text}")


def remember(messages: list[Any]) -> Any:
    """Stores what is new, and returns a prompt that is valid and fits."""
    url, key = f"{TURNLOG}/v1/sessions/weather-http/prompt", os.environ.get("TURNLOG_API_KEY")
    return post(url, key, messages=messages, create={}, system="Be brief.", token_budget=8000)


def run_tool(call: Any) -> dict[str, str]:
    city = json.loads(call["function"]["arguments"])["city"]
    return {"role": "tool", "tool_call_id": call["id"], "content": f"It is sunny in {city}."}


prompt = remember([{"role": "user", "content": " ".join(sys.argv[1:]) or "Weather in Oslo?"}])
while True:
    request = {"model": MODEL, "messages": prompt["messages"], "tools": TOOLS}
    answer = post(f"{LLM}/chat/completions", os.environ.get("OPENAI_API_KEY"), **request)
    reply = answer["choices"][0]["message"]
    calls = reply.get("tool_calls") or []
    prompt = remember([reply, *map(run_tool, calls)])
    if not calls:
        break
print(reply["content"])

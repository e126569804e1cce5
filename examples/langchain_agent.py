"""A LangChain agent whose messages are in turnlog. Run it twice: it remembers."""

import os
import sys

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI

from turnlog_client.langchain import TurnlogMiddleware


def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"It is sunny in {city}."


agent = create_agent(
    ChatOpenAI(model=os.environ.get("OPENAI_MODEL", "gpt-5-mini")),
    tools=[get_weather],
    system_prompt="Be brief.",
    middleware=[TurnlogMiddleware(token_budget=8000)],
)

result = agent.invoke(
    {"messages": [HumanMessage(" ".join(sys.argv[1:]) or "Weather in Oslo?")]},
    {"configurable": {"thread_id": "weather-langchain", "principal": "alice"}},
)
print(result["messages"][-1].text)

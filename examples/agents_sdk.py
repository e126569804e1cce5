"""An OpenAI Agents SDK agent whose session is in turnlog. Run it twice: it remembers."""

import os
import sys

from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled

from turnlog_client.agents import TurnlogSession

# These two let it run against any server that OPENAI_BASE_URL names. turnlog needs neither.
set_default_openai_api("chat_completions")
set_tracing_disabled(True)


@function_tool
def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"It is sunny in {city}."


model = os.environ.get("OPENAI_MODEL", "gpt-5-mini")
agent = Agent(name="Forecaster", instructions="Be brief.", model=model, tools=[get_weather])
session = TurnlogSession("weather-agents", principal="alice")

result = Runner.run_sync(
    agent,
    " ".join(sys.argv[1:]) or "Weather in Oslo?",
    session=session,
    run_config=session.run_config(agent, token_budget=8000),
)
print(result.final_output)

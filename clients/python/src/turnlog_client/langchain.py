"""Middleware for LangChain's `create_agent`. It needs the extra `langchain`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired, Unpack

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AnyMessage
from langgraph.config import get_config
from langgraph.runtime import Runtime
from langgraph.types import Command

from turnlog_client import AsyncTurnlog, Prompt, Turnlog
from turnlog_client._client import S, _Client
from turnlog_client._langchain_messages import to_events, to_langchain
from turnlog_client.options import Fitting, NewEvent, SessionOptions

_STORED = "turnlog_stored"
_BATCH = 1_000  # the service's default limit, which a thread from a checkpointer may be past


class TurnlogState(AgentState[Any]):
    turnlog_stored: NotRequired[Annotated[str | None, PrivateStateAttr]]
    """The id of the newest message that the session is known to hold."""


class TurnlogMiddleware(AgentMiddleware[TurnlogState, Any, Any]):
    """Stores an agent's messages, and gives each model call the session's prompt.

    A run's `configurable` names the session as `thread_id`, and may name a `principal`. `create`
    holds the options of new sessions. Put it first among the middleware, so that the others work
    on the prompt.
    """

    state_schema = TurnlogState

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        create: SessionOptions | None = None,
        **fitting: Unpack[Fitting],
    ) -> None:
        self._client = Turnlog(url, api_key=api_key)
        self._async_client = AsyncTurnlog(url, api_key=api_key)
        self._create, self._fitting = create or {}, fitting

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        chat = self._session(self._client)
        *earlier, newest = _batches(chat.id, request.state) or [[]]
        for events in earlier:
            chat.append(events=events)
        prompt = chat.prompt(events=newest, system=request.system_prompt, **self._fitting)
        return _noting_stored(handler(_with_prompt(request, prompt)), request)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ExtendedModelResponse[Any]:
        chat = self._session(self._async_client)
        *earlier, newest = _batches(chat.id, request.state) or [[]]
        for events in earlier:
            await chat.append(events=events)
        prompt = await chat.prompt(events=newest, system=request.system_prompt, **self._fitting)
        return _noting_stored(await handler(_with_prompt(request, prompt)), request)

    # A reply is stored with the next prompt request or here, once other middleware has had its say.
    def after_agent(self, state: TurnlogState, runtime: Runtime[Any]) -> dict[str, Any]:
        chat = self._session(self._client)
        for events in _batches(chat.id, state):
            chat.append(events=events)
        return _all_stored(state)

    async def aafter_agent(self, state: TurnlogState, runtime: Runtime[Any]) -> dict[str, Any]:
        chat = self._session(self._async_client)
        for events in _batches(chat.id, state):
            await chat.append(events=events)
        return _all_stored(state)

    def _session(self, client: _Client[S]) -> S:
        run = get_config().get("configurable", {})
        if run.get("thread_id") is None:
            raise ValueError('Name the session: config={"configurable": {"thread_id": …}}.')
        id, principal = str(run["thread_id"]), run.get("principal")
        return client.session(id, principal=principal, format="openai-chat", **self._create)


def _batches(session_id: str, state: AgentState[Any]) -> list[list[NewEvent]]:
    """What follows the newest stored message. Should that be gone, the ids prevent duplicates."""
    stored, unstored = state.get(_STORED), list[AnyMessage]()
    for message in reversed(state["messages"]):
        if stored is not None and message.id == stored:
            break
        unstored.append(message)
    events = [event for message in unstored[::-1] for event in to_events(session_id, message)]
    return [events[start : start + _BATCH] for start in range(0, len(events), _BATCH)]


def _with_prompt(request: ModelRequest[Any], prompt: Prompt) -> ModelRequest[Any]:
    # The system text counts towards the budget, but LangChain sends it itself.
    messages = prompt.messages[bool(request.system_prompt) :]
    return request.override(messages=to_langchain(messages, request.state["messages"]))


def _noting_stored(
    response: ModelResponse[Any], request: ModelRequest[Any]
) -> ExtendedModelResponse[Any]:
    return ExtendedModelResponse(response, Command(update=_all_stored(request.state)))


def _all_stored(state: AgentState[Any]) -> dict[str, Any]:
    return {_STORED: state["messages"][-1].id if state["messages"] else None}

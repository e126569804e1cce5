"""A `Session` for the OpenAI Agents SDK. It needs the extra `agents`."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Unpack, cast

from agents import Agent, RunConfig, SessionSettings, TResponseInputItem
from agents.run import CallModelData, ModelInputData

from turnlog_client import AsyncTurnlog, Event, SessionNotFound, VersionConflict
from turnlog_client.options import Fitting, SessionOptions

Items = list[TResponseInputItem]
_PAGE = 1_000
_LOOK_BACK = 20  # events fetched at a time on the way back to the newest item


class TurnlogSession:
    """The items are the messages of the session's view. `chat` is the client's own handle on it.

    Like the SDK's own sessions, it stores system messages, unless `allow_system_messages` is false.
    """

    def __init__(
        self,
        session_id: str,
        *,
        client: AsyncTurnlog | None = None,
        principal: str | None = None,
        session_settings: SessionSettings | None = None,
        **options: Unpack[SessionOptions],
    ) -> None:
        options.setdefault("allow_system_messages", True)
        self.session_id, self.session_settings = session_id, session_settings
        self.chat = (client or AsyncTurnlog()).session(
            session_id, principal=principal, format="openai-responses", **options
        )
        # A streamed run adds its input only after it has asked what the model is to see.
        self._announced: Items = []
        self._stored_early: Items = []

    async def get_items(self, limit: int | None = None) -> Items:
        if limit is None and self.session_settings is not None:
            limit = self.session_settings.limit
        if limit is not None and limit <= 0:
            return []
        messages = self.chat.read_messages(
            active=True, last=limit, page_size=None if limit else _PAGE
        )
        try:
            items = cast(Items, [message async for message in messages])
        except SessionNotFound:
            return []
        return items[-limit:] if limit else items  # `last` reaches back to the start of a turn

    async def add_items(self, items: Items) -> None:
        early, self._stored_early, self._announced = self._stored_early, [], []
        if items[: len(early)] == early:
            items = items[len(early) :]
        if items:
            await self.chat.append(items)

    async def pop_item(self) -> TResponseInputItem | None:
        """Rewinds to just before the newest item, which also undoes any compaction since then.

        A summary is never popped, and neither is an item that another writer has just popped.
        """
        while True:
            try:
                version = (await self.chat.get()).version
                if (newest := await self._newest_item(version)) is None:
                    return None
                await self.chat.rewind(newest.seq - 1, expected_version=version)
            except SessionNotFound:
                return None
            except VersionConflict:
                continue
            return cast(TResponseInputItem, newest.message)

    async def clear_session(self) -> None:
        """Rewinds to the start. The log keeps everything; `chat.delete()` erases it."""
        with suppress(SessionNotFound):
            await self.chat.rewind(0)

    def run_config(
        self, *agents: Agent[Any], base: RunConfig | None = None, **fitting: Unpack[Fitting]
    ) -> RunConfig:
        """A `RunConfig` under which every model call of these agents gets the session's prompt.

        They are named because an agent that runs as a tool inherits the configuration, and must
        keep its own input. Use it with this session, for one run at a time.
        """
        base = base or RunConfig()
        if not agents:
            raise ValueError("Name the agents that are to see the session's prompt.")
        if base.session_input_callback or base.call_model_input_filter:
            raise ValueError("`base` cannot have its own input callback or input filter.")

        def announce(history: Items, new_input: Items) -> Items:
            self._announced, self._stored_early = new_input, []
            return history + new_input

        async def fit(call: CallModelData[Any]) -> ModelInputData:
            if not any(call.agent is agent for agent in agents):
                return call.model_data
            instructions = call.model_data.instructions
            prompt = await self.chat.prompt(self._announced, system=instructions, **fitting)
            self._stored_early, self._announced = self._announced, []
            # The instructions count towards the budget, but the SDK sends them itself.
            return ModelInputData(prompt.messages[bool(instructions) :], instructions)

        return replace(base, session_input_callback=announce, call_model_input_filter=fit)

    async def _newest_item(self, seq: int) -> Event | None:
        """Walks the log backwards, since a compaction may cover or reorder the view's end."""
        fetched: dict[int, Event] = {}
        while seq > 0:
            if seq not in fetched:
                start = max(seq - _LOOK_BACK, 0)
                async for event in self.chat.read_events(after_seq=start, page_size=seq - start):
                    fetched[event.seq] = event
                    if event.seq == seq:
                        break
                else:
                    return None  # the session was deleted, and made anew
            event = fetched[seq]
            if event.message is not None and not event.synthetic:
                return event
            seq = event.payload["to"] if event.type == "REWIND" else seq - 1
        return None

"""Appends and answers with the prompt. It is built first, so a refused one stores nothing."""

from collections.abc import Sequence

from turnlog import metrics
from turnlog.domain.batch import Batch, Receipt
from turnlog.domain.events import NewEvent
from turnlog.domain.prompt.build import OutputsNeeded, Prompt, PromptOptions, Window, build_prompt
from turnlog.domain.prompt.entry import Entry
from turnlog.domain.prompt.fitting import WindowTooShort
from turnlog.errors import PromptTooLarge, SessionNotFound
from turnlog.formats.neutral import Format
from turnlog.service.append import append, find_replays
from turnlog.service.context import Context, compute
from turnlog.service.views import take_snapshot
from turnlog.store.views import Reach, Snapshot

_SPARE_TOKENS = 64  # a window that starts in mid-round loses its first results
_FURTHEST = 64  # times the budget: a log of nothing but unusable messages is not read to its end
_BYTES_PER_PARSED_BYTE = 16  # most of a window is passed on unparsed


async def append_and_prompt(
    ctx: Context, session_id: str, batch: Batch, options: PromptOptions, format: Format | None
) -> tuple[Receipt, Prompt]:
    at = None if options.at is None else await take_snapshot(ctx.store, session_id, options.at)
    draft = PromptDraft(ctx, session_id, options, format, may_create=batch.create is not None)
    try:
        prompt = await draft.build(batch.events, at)
    except PromptTooLarge:
        # Events that are stored already were counted twice.
        replays = await find_replays(ctx.store, draft.key, batch)
        if not replays:
            raise
        prompt = await draft.build([event for event in batch.events if event.id not in replays])

    receipt = Receipt(draft.version, False, [])
    if batch.events or batch.create is not None or batch.expected_version is not None:
        key, receipt = await append(ctx, session_id, batch)
        expected = draft.version + len(batch.events)
        replayed = any(appended.replayed for appended in receipt.appended)
        if replayed or receipt.version != expected or (key != draft.key and not receipt.created):
            try:
                prompt = await draft.build([])
                receipt.version = draft.version
            except PromptTooLarge:
                # Another writer came between. New events are stored, so the first prompt stands.
                if replayed or not batch.events:
                    raise
    if at is None:  # a look back goes to no model
        count_repairs(prompt)
    return receipt, prompt


def count_repairs(prompt: Prompt) -> None:
    for repair in prompt.repairs:
        metrics.REPAIRS.labels(repair.kind).inc()


class PromptDraft:
    """Builds a session's prompt as it would be with some events appended. It writes nothing."""

    key: int | None = None  # of the session that the last build saw, and its version
    version = 0

    def __init__(
        self,
        ctx: Context,
        session_id: str,
        options: PromptOptions,
        format: Format | None,
        *,
        may_create: bool,
    ) -> None:
        self._views, self._session_id = ctx.store.views, session_id
        self._options, self._may_create = options, may_create
        self._format = options.output_format or format
        self._budget = options.token_budget or ctx.settings.token_budget

    async def build(self, pending: Sequence[NewEvent], at: Snapshot | None = None) -> Prompt:
        tokens = int(self._budget / (self._options.token_scale or 1)) + _SPARE_TOKENS
        reach = Reach(tokens, tokens)
        while True:
            window = await self._read(reach, at)
            stored_tokens = window.now
            _extend(window, pending, self.version)
            window.complete |= reach.lean >= _FURTHEST * tokens
            size = sum([len(entry.body) for entry in window.entries]) // _BYTES_PER_PARSED_BYTE
            try:
                return await compute(
                    size, build_prompt, window, self._options, self._format, self._budget
                )
            except WindowTooShort:
                reach = Reach(2 * reach.lean, reach.whole)
            except OutputsNeeded as needed:
                reach = Reach(reach.lean, max(stored_tokens - needed.offset, 2 * reach.whole))

    async def _read(self, reach: Reach, at: Snapshot | None) -> Window:
        found = await self._views.window(self._session_id, reach, at)
        if found is None and self._may_create:
            self.key, self.version = None, 0
            return Window([], 0, 0, 0, complete=True)
        if found is None or (at is not None and found[0] != at.key):
            raise SessionNotFound(self._session_id)
        self.key, self.version, window = found
        return window


def _extend(window: Window, pending: Sequence[NewEvent], version: int) -> None:
    for seq, event in enumerate(pending, version + 1):
        if event.outline is not None:
            window.entries.append(Entry(seq, event.outline, event.tokens, window.now, event.body))
            window.now += event.tokens
            window.messages += 1

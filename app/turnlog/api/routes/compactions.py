"""Compaction on request."""

from turnlog import errors
from turnlog.api import answers
from turnlog.api.call import SessionId, Writer
from turnlog.api.contract import OF_A_SESSION, declares, new_router
from turnlog.api.wire import Json
from turnlog.domain.policy import Compaction
from turnlog.service import compaction

router = new_router("Compaction")


@router.post(
    "/sessions/{session_id}/compactions",
    **declares(
        answers.CompactionOutcome,
        {"outcome": "compacted", "version": 45, "covered_events": 22, "tokens_saved": 9_120},
        *OF_A_SESSION,
        errors.SummarizerNotConfigured,
        errors.SummarizerFailed,
        request={"trigger": {"turns": 20}, "keep": {"turns": 10}},
    ),
)
async def compact_session(
    call: Writer, session_id: SessionId, body: Compaction | None = None
) -> Json:
    """Takes old turns out of the view, with or without a summary. The log keeps them."""
    return Json(await compaction.compact_session(call.ctx, session_id, body or Compaction()))

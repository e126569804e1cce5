"""The call that an agent makes before each model call."""

from typing import Self

from pydantic import model_validator

from turnlog import errors
from turnlog.api import answers
from turnlog.api.call import IdempotencyKey, Reader, SessionId
from turnlog.api.contract import OF_AN_APPEND, declares, new_router
from turnlog.api.examples import QUESTION, RECEIPT
from turnlog.api.wire import Json, array, raw
from turnlog.domain.batch import Append
from turnlog.domain.prompt.build import PromptOptions
from turnlog.service import append, prompts

router = new_router("Prompts")


class PromptRequest(PromptOptions, Append):
    @model_validator(mode="after")
    def _check_at(self) -> Self:
        if self.at is not None:
            for field in ("events", "messages", "create", "expected_version"):
                self.at_most_one_of("at", field)
        return self


_EXAMPLE = RECEIPT | {
    "format": "openai-chat",
    "messages": [QUESTION],
    "system": None,
    "tokens": 12,
    "token_budget": 8_000,
    "omitted_events": 0,
    "repairs": [],
}


@router.post(
    "/sessions/{session_id}/prompt",
    **declares(
        answers.Prompt,
        _EXAMPLE,
        *OF_AN_APPEND,
        errors.PromptTooLarge,
        request={"messages": [QUESTION], "create": {}, "token_budget": 8_000},
    ),
)
async def build_prompt(
    call: Reader,
    session_id: SessionId,
    body: PromptRequest | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Json:
    """Appends, then answers with a prompt that is valid and fits.

    A refused request stores nothing. To append or create, the key needs the scope `write`.
    """
    body = body or PromptRequest()
    if body.events or body.messages or body.create is not None:
        call.require("write")
    batch = await append.prepare(call.ctx, session_id, body, idempotency_key, call.size)
    receipt, prompt = await prompts.append_and_prompt(
        call.ctx, session_id, batch, body, body.format
    )
    return Json(
        {
            "version": receipt.version,
            "created": receipt.created,
            "appended": receipt.appended,
            "format": prompt.format,
            "messages": array(prompt.messages),
            "system": raw(prompt.system),
            "tokens": prompt.tokens,
            "token_budget": prompt.token_budget,
            "omitted_events": prompt.omitted_events,
            "repairs": [repair._asdict() for repair in prompt.repairs],
        }
    )

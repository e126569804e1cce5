"""An OpenAI base URL with memory."""

from turnlog.api.contract import new_router

router = new_router("Gateway")

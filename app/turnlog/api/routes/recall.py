"""Search, and the tools with which a model looks up what it no longer sees."""

from turnlog.api.contract import new_router

router = new_router("Recall")

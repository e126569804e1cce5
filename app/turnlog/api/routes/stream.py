"""The live stream."""

from turnlog.api.contract import new_router

router = new_router("History")

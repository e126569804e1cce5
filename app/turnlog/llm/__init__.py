"""Calls to the configured summarizer endpoint. `model` is the way in."""

"""Recorded conversations, from the JSON Lines files in the folder that CORPUS_DIR names."""

import json
import os
from pathlib import Path

import pytest

_FOLDER = os.environ.get("CORPUS_DIR")

needs_corpus = pytest.mark.skipif(not _FOLDER, reason="CORPUS_DIR is not set")


def conversations() -> list[dict]:
    """Fresh records `{source, format, messages, system?, accepted?}`, in a fixed order.

    `accepted` is true where the provider answered these very messages with a 200. Without
    CORPUS_DIR the list is empty, so that it can parametrize tests that are then skipped.
    """
    if not _FOLDER:
        return []
    files = sorted(Path(_FOLDER).glob("*.jsonl"))
    if not files:
        raise FileNotFoundError(f"CORPUS_DIR names {_FOLDER}, which holds no .jsonl file.")
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]

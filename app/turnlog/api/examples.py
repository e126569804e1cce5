"""One small conversation, as the OpenAPI document shows it."""

from typing import Any

QUESTION = {"role": "user", "content": "Where is my order?"}
METADATA = {"principal_name": "alice"}

SESSION: dict[str, Any] = {
    "id": "support-42",
    "created_at": "2027-01-02T09:30:00Z",
    "expires_at": "2027-03-03T09:30:00Z",
    "idle_ttl_seconds": 5_184_000,
    "metadata": METADATA,
    "version": 1,
    "allow_system_messages": False,
    "compaction": None,
    "last_compaction": None,
    "forked_from": None,
}
EVENT: dict[str, Any] = {
    "id": "01a3c2f0-6b7e-7c41-9d0a-5f2e8b1c4d77",
    "session_id": SESSION["id"],
    "seq": 1,
    "timestamp": "2027-01-02T09:30:00Z",
    "type": "MESSAGE",
    "format": "openai-chat",
    "role": "user",
    "message": QUESTION,
    "payload": None,
    "metadata": {},
    "synthetic": False,
    "pinned": False,
    "tokens": 9,
}
RECEIPT: dict[str, Any] = {
    "version": 1,
    "created": True,
    "appended": [{"id": EVENT["id"], "seq": 1, "replayed": False}],
}
COMPLETION: dict[str, Any] = {
    "id": "chatcmpl-7",
    "object": "chat.completion",
    "created": 1_798_882_200,
    "model": "gpt-5",
    "choices": [
        {
            "index": 0,
            "message": {"role": "assistant", "content": "It ships today."},
            "finish_reason": "stop",
        }
    ],
}

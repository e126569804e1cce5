"""A client that behaves as the docs advise: it names its events, and retries until answered."""

import asyncio
from itertools import count
from random import Random

import httpx

from tests.faults.history import History, Write
from tests.faults.rig import APPEND_MARKER
from tests.support.api import Api
from tests.support.judge import violations

_SHARED_SESSIONS = 3
_POLICY = {"trigger": {"turns": 40}, "keep": {"turns": 10}, "summarize": True}
_PATIENCE_SECONDS = 180


class Client:
    """It shares sessions with the others, and has one of its own, in which it also rewinds."""

    def __init__(self, number: int, run: str, seed: int, apis: list[Api], history: History):
        self._number, self._apis, self._history = number, apis, history
        self._random = Random(f"{seed} {number}")
        self._names = (f"{run}-{number}-{n}" for n in count())
        self._own = f"{run}-own-{number}"
        self._sessions = [self._own, *(f"{run}-shared-{n}" for n in range(_SHARED_SESSIONS))]
        self._versions: dict[str, int] = {}

    async def work(self, done: asyncio.Event) -> None:
        weights = {
            self._append: 8,
            self._append_with_key: 3,
            self._append_if_unchanged: 4,
            self._prompt: 3,
            self._read_view: 1,
            self._compact: 1,
            self._rewind: 0.5,
        }
        while not done.is_set():
            session = self._random.choice(self._sessions)
            (step,) = self._random.choices(list(weights), list(weights.values()))
            await (step if session in self._versions else self._append)(session)

    async def _append(self, session):
        await self._write(session, "/events", self._turns())

    async def _append_with_key(self, session):
        await self._write(session, "/events", self._turns(), key=next(self._names))

    async def _append_if_unchanged(self, session):
        await self._read_version(session)
        await self._write(session, "/events", self._turns(), expected=self._versions[session])

    async def _prompt(self, session):
        messages = self._turns()[:1]
        if prompt := await self._write(session, "/prompt", messages, token_budget=1_000):
            self._history.surprises += violations(prompt["format"], prompt["messages"])
            if prompt["tokens"] > 1_000:
                self._history.surprises.append(f"a prompt of {prompt['tokens']} tokens")

    async def _read_version(self, session):
        if found := await self._send("GET", session, ""):
            self._versions[session] = found["version"]

    async def _read_view(self, session):
        if view := await self._send("GET", session, "/view"):
            ids = [event["id"] for event in view["events"]]
            self._history.sessions[session].views.append((view["version"], ids))

    async def _compact(self, session):
        body = {"keep": {"turns": 4}, "summarize": self._random.random() < 0.7}
        answer = await self._send("POST", session, "/compactions", body, "summarizer_failed")
        if answer and answer["outcome"] == "compacted":
            self._history.sessions[session].compactions.append(answer["version"])
            self._history.counts["compactions"] += 1

    async def _rewind(self, session):
        writes = self._history.sessions[session].writes
        if session != self._own or not writes:
            return
        body = {"to": self._random.choice(writes[-3:]).seqs[-1]}
        if answer := await self._send("POST", session, "/rewinds", body, key=next(self._names)):
            self._record(session, answer, [body])

    def _turns(self):
        return [
            {"role": role, "content": f"{next(self._names)} {APPEND_MARKER.decode()}"}
            for role in ["user", "assistant"] * self._random.randint(1, 5)
        ]

    async def _write(self, session, route, messages, key=None, expected=None, **fields):
        ids = [None if key else next(self._names) for _ in messages]
        events = [{"id": id, "message": message} for id, message in zip(ids, messages, strict=True)]
        body = {"events": events, "expected_version": expected, **fields}
        if session not in self._versions:
            body["create"] = {"compaction": _POLICY}
        excused = None if expected is None else "version_conflict"
        if answer := await self._send("POST", session, route, body, excused, key):
            self._record(session, answer, messages, expected)
        return answer

    def _record(self, session, answer, contents, expected=None):
        ids, seqs = ([event[name] for event in answer["appended"]] for name in ("id", "seq"))
        write = Write(self._number, ids, seqs, contents, expected)
        self._history.sessions[session].writes.append(write)
        self._history.counts["acknowledged events"] += len(ids)
        self._history.counts["replayed events"] += sum(e["replayed"] for e in answer["appended"])
        self._versions[session] = answer["version"]

    async def _send(self, method, session, route, body=None, excused=None, key=None):
        """The answer of either replica, or None if it is a refusal."""
        path, headers = f"/v1/sessions/{session}{route}", {"Idempotency-Key": key} if key else {}
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while True:
                api = self._random.choice(self._apis)
                try:
                    response = await api.request(method, path, json=body, headers=headers)
                    if response.status_code != 503:
                        break
                except httpx.TransportError:
                    pass
                self._history.counts["retries"] += 1
                await asyncio.sleep(0.05)
        if response.is_success:
            return response.json()
        if excused and response.json()["code"] == excused:
            self._history.counts[excused] += 1
        else:
            self._history.surprises.append(f"{method} {path}: {response.text}")
        return None

"""Turns what a file holds into exports, so that every session is imported in the same way."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import chain, groupby
from typing import Any, NamedTuple
from uuid import UUID

from turnlog import jsontext
from turnlog.cli.documents import BadInput, Document
from turnlog.cli.output import Failure
from turnlog.jsontext import JsonObject

_EXPORT = "turnlog_export"
_METADATA_BYTES = 60_000  # within a service's default limit
_SHAPES = "an export, a list of messages, an object with `messages`, or a message a line"


class Upload(NamedTuple):
    """One session."""

    line: int
    values: Iterable[Any]  # the lines of an export
    line_of: Callable[[int], int]  # from a line of that export to one of the file
    derived_id: str | None = None  # from the content: if it is taken, this was imported before


@dataclass
class Uploads:
    """The sessions in the files of one run."""

    format: str | None = None
    principal: str | None = None
    session_id: str | None = None
    _conversations: int = 0
    _seen: Counter[bytes] = field(default_factory=Counter)

    def read(self, documents: Iterator[Document]) -> Iterator[Upload | BadInput]:
        """The first value tells what kind of file it is. A bad record does not stop the rest."""
        first = next(documents, None)
        if first is None or first.value == []:
            raise BadInput(1, f"There is nothing to import. Expected {_SHAPES}.")
        if isinstance(first.value, list) and _has(first.value[0], _EXPORT):  # as from `jq -s`
            documents = chain(first.elements(), documents)
            first = next(documents)
        documents = chain([first], documents)
        if _has(first.value, _EXPORT):
            if self.format or self.principal or self.session_id:
                raise BadInput(first.line, "An export is restored as it is. Leave out the options.")
            yield from _exports(documents)
        elif _is_message(first.value):
            lines = list(documents)
            messages = [document.value for document in lines]
            yield self._conversation({"messages": messages}, first.line, lambda n: lines[n].line)
        else:
            for document in documents:
                yield from self._records(document)

    def _records(self, document: Document) -> Iterator[Upload | BadInput]:
        value = document.value
        many = isinstance(value, list) and value and _messages_of(value[0]) is not None
        for part in document.elements() if many else [document]:
            try:
                yield self._record(part)
            except BadInput as error:
                yield error

    def _record(self, document: Document) -> Upload:
        value, messages = document.value, _messages_of(document.value)
        if messages is None:
            raise BadInput(document.line, f"This is no conversation. Expected {_SHAPES}.")
        record = value if isinstance(value, dict) else {"messages": value}
        return self._conversation(record, document.line, lambda n: document.line_of(messages[n]))

    def _conversation(self, record: JsonObject, line: int, line_of: Callable[[int], int]) -> Upload:
        self._conversations += 1
        if self.session_id and self._conversations > 1:
            raise Failure("--id names one session, so only the first conversation was read.")
        messages = record["messages"]
        for n, message in enumerate(messages):
            if not _is_message(message):
                raise BadInput(line_of(n), f"Message {n + 1} is no object with a `role` or `type`.")
            if "message" in message and not message.keys() & {"content", "tool_calls"}:
                raise BadInput(
                    line_of(n),
                    "This wraps a `message`, and is none itself. An export needs its first line.",
                )
        format = record.get("format") or self.format or _guess_format(record, line)
        events: list[JsonObject] = [{"format": format, "message": m} for m in messages]
        metadata, large = _other_fields(record)
        if large:
            events.append({"type": "IMPORTED_FIELDS", "payload": large})
        if self.principal is not None:
            metadata["principal_name"] = self.principal
        derived_id = (
            None if self.session_id else self._derive_id([format, messages, metadata, large])
        )
        has_system = any(message.get("role") in ("system", "developer") for message in messages)
        session = {
            "id": self.session_id or derived_id,
            "version": len(events),
            "metadata": metadata,
            "allow_system_messages": has_system or None,
        }
        return Upload(
            line,
            [{_EXPORT: 1, "session": session}, *events],
            lambda sent: line_of(sent - 2) if 2 <= sent < len(messages) + 2 else line,
            derived_id,
        )

    def _derive_id(self, content: Any) -> str:
        """The same in every run. Within a run, equal conversations are still two sessions."""
        digest = blake2b(jsontext.dumps(content), digest_size=16).digest()
        self._seen[digest] += 1
        return str(
            UUID(bytes=blake2b(b"%d" % self._seen[digest], digest_size=16, key=digest).digest())
        )


def _exports(documents: Iterator[Document]) -> Iterator[Upload]:
    """Exports may follow one another. None is ever held in memory."""
    start = (0, 0)

    def header(document: Document) -> tuple[int, int]:
        nonlocal start
        if _has(document.value, _EXPORT):
            start = (start[0] + 1, document.line)
        return start

    for (_, line), export in groupby(documents, header):
        yield _export(line, export)


def _export(line: int, documents: Iterator[Document]) -> Upload:
    lines = array("Q")

    def values() -> Iterator[Any]:
        for document in documents:
            lines.append(document.line)
            yield document.value

    return Upload(line, values(), lambda sent: lines[sent - 1])


def _has(value: Any, key: str) -> bool:
    return isinstance(value, dict) and key in value


def _is_message(value: Any) -> bool:
    return (_has(value, "role") or _has(value, "type")) and "messages" not in value


def _messages_of(record: Any) -> list[Any] | None:
    messages = record.get("messages") if isinstance(record, dict) else record
    return messages if isinstance(messages, list) else None


def _guess_format(record: JsonObject, line: int) -> str:
    """By the first feature that only one format has. The service refuses a mixture."""
    from turnlog.formats import CODECS, DEFAULT_FORMAT

    messages = record["messages"]
    if messages and not any("role" in message for message in messages):
        raise BadInput(line, "No message has a `role`. For Responses items, name the --format.")
    claimed = (name for m in messages for name, codec in CODECS.items() if codec.claims(m))
    return next(claimed, "anthropic" if record.get("system") else DEFAULT_FORMAT)


def _other_fields(record: JsonObject) -> tuple[JsonObject, JsonObject]:
    """All that is no message, such as Anthropic's `system`: as metadata, and what is too large."""
    fields = {key: value for key, value in record.items() if key not in ("messages", "format")}
    own = fields.get("metadata")
    if isinstance(own, dict) and not own.keys() & fields.keys():
        fields |= fields.pop("metadata")
    sizes = {key: len(jsontext.dumps({key: value})) for key, value in fields.items()}
    large, total = {}, sum(sizes.values())
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if total > _METADATA_BYTES:
            large[key], total = fields.pop(key), total - sizes[key]
    return fields, large

"""What a format has to provide, and the pieces that formats have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar

from turnlog.errors import InvalidRequest
from turnlog.formats.neutral import Format, Message, Part, Role, Text, Vendor
from turnlog.jsontext import JsonObject


class Codec(ABC):
    """One message format: its JSON, and the rules by which its provider rejects a request."""

    name: ClassVar[Format]
    vendor: ClassVar[Vendor]
    call_id: ClassVar[re.Pattern[str]]
    token_scale: ClassVar[float] = 1.0
    fields_read_by_model: ClassVar[tuple[str, ...]] = ()  # besides those that become parts
    arguments_as_text: ClassVar[bool] = True
    splits_replies: ClassVar[bool] = False  # one reply may be several messages
    accepts_empty_messages: ClassVar[bool] = False
    accepts_blank_text: ClassVar[bool] = True
    accepts_media_in_results: ClassVar[bool] = True
    accepts_error_flag: ClassVar[bool] = False
    accepts_interim_results: ClassVar[bool] = False
    signs_history: ClassVar[bool] = False  # a reasoning signature binds all that came before
    opens_with_user: ClassVar[bool] = False
    system_apart: ClassVar[bool] = False  # system text is a request field, not a message
    max_cache_markers: ClassVar[int | None] = None

    @abstractmethod
    def claims(self, raw: JsonObject) -> bool:
        """Whether the message has a feature that only this format has."""

    @abstractmethod
    def read(self, raw: JsonObject) -> Message:
        """Raises InvalidRequest for a message that is not of this format's shape."""

    @abstractmethod
    def tidy(self, raw: JsonObject) -> JsonObject:
        """The message without the fields that the provider rejects. `raw` is not changed."""

    @abstractmethod
    def carries(self, part: Part, role: Role) -> bool:
        """Whether media from another format can be written in this one."""

    @abstractmethod
    def write(self, message: Message) -> list[JsonObject]: ...

    def item_id(self, raw: JsonObject) -> str | None:
        """The message's own id, where a request may hold it only once."""
        return None


def read_role(raw: JsonObject, roles: dict[str, Role]) -> Role:
    role = raw.get("role")
    if isinstance(role, str) and role in roles:
        return roles[role]
    raise InvalidRequest(f"`role` must be one of {', '.join(roles)}.")


def read_content(
    holder: JsonObject, field: str, read_block: Callable[[JsonObject], Part]
) -> list[Part]:
    content = holder.get(field)
    if isinstance(content, str):
        return [Text(content)] if content else []
    if content is None:
        return []
    if isinstance(content, list) and all(
        isinstance(block, dict) and isinstance(block.get("type"), str) for block in content
    ):
        return [read_block(block) for block in content]
    raise InvalidRequest(f"`{field}` must be a string, or a list of objects with a `type`.")


def write_content(
    parts: list[Part], write_block: Callable[[Part], JsonObject]
) -> str | list[JsonObject]:
    """A string where the parts were not blocks to begin with."""
    if not parts:
        return ""
    if len(parts) == 1 and isinstance(parts[0], Text) and parts[0].raw is None:
        return parts[0].text
    return [write_block(part) for part in parts]


def string(holder: JsonObject, field: str) -> str:
    """A field that holds text. Null and absent read as empty."""
    value = holder.get(field)
    if value is None or isinstance(value, str):
        return value or ""
    raise InvalidRequest(f"`{field}` must be a string.")


def child(holder: JsonObject, field: str) -> JsonObject:
    value = holder.get(field)
    if isinstance(value, dict):
        return value
    raise InvalidRequest(f"`{field}` must be an object.")


def blocks(content: Any) -> list[JsonObject]:
    """The typed objects in a content list, without trusting its shape."""
    if not isinstance(content, list):
        return []
    return [b for b in content if isinstance(b, dict) and isinstance(b.get("type"), str)]


def without(raw: JsonObject, fields: Collection[str] = (), *, keep_null: str = "") -> JsonObject:
    """A copy without the named fields, and without nulls."""
    return {k: v for k, v in raw.items() if k not in fields and (v is not None or k == keep_null)}


def file_url(data: str) -> str | None:
    """OpenAI takes a PDF as bare base64 too."""
    if not data or data.startswith("data:"):
        return data or None
    return f"data:application/pdf;base64,{data}"

"""The named SQL in `sql/`. `{name}` stands for another statement or fragment, never for a value."""

import re
from functools import cache
from importlib.resources import files

_NAME = re.compile(r"^-- name: (\w+)\n", re.MULTILINE)
_COMMENT = re.compile(r" *--.*")
_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")


@cache
def _statements() -> dict[str, str]:
    text = "\n".join(file.read_text("utf-8") for file in (files(__package__) / "sql").iterdir())
    _, *parts = _NAME.split(text)
    bodies = [_COMMENT.sub("", body).strip().removesuffix(";") for body in parts[1::2]]
    return dict(zip(parts[::2], bodies, strict=True))


def sql(name: str, **fragments: str) -> str:
    def fill(found: re.Match[str]) -> str:
        return fragments[found[1]] if found[1] in fragments else sql(found[1], **fragments)

    return _PLACEHOLDER.sub(fill, _statements()[name])

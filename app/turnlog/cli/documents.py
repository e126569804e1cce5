"""The JSON values in a file, and the line that each part of them stands on."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import simplejson

from turnlog import jsontext
from turnlog.cli.output import Failure

_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined have a byte-order mark each
_SPACE_OR_COMMA = re.compile(r"[\s,]*")
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]++|\\.)*+"|(\{)')
_SHOWN_CHARS = 16
_MAX_DEPTH = 300  # above any limit that a service can have, and below Python's own


class BadInput(Failure):
    def __init__(self, line: int, detail: str) -> None:
        super().__init__(detail)
        self.line = line


class Document(NamedTuple):
    line: int
    text: str
    value: Any

    def elements(self) -> Iterator["Document"]:
        """Those of a list, each with its own line."""
        return _parse(self.text[1:-1], self.line, between=_SPACE_OR_COMMA)

    def line_of(self, part: Any) -> int:
        """Where an object within the value starts: the nth object opens at the nth brace."""
        if "\n" in self.text:
            braces = (found for found in _STRING_OR_BRACE.finditer(self.text) if found[1])
            for inner, brace in zip(_objects(self.value), braces, strict=False):
                if inner is part:
                    return self.line + self.text.count("\n", 0, brace.start())
        return self.line


def _objects(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _objects(inner)


def read_documents(file: io.BufferedReader) -> Iterator[Document]:
    """JSON Lines are read as they come. A file whose first value spans lines is read whole."""
    lines = _lines(file)
    for number, line in lines:
        if _SPACE.fullmatch(line):
            continue
        try:
            yield from list(_parse(line.rstrip(), number))
        except BadInput:
            yield from _parse("".join([line, *(rest for _, rest in lines)]).rstrip(), number)
        break
    for number, line in lines:
        yield from _parse(line.rstrip(), number)


def _lines(file: io.BufferedReader) -> Iterator[tuple[int, str]]:
    number = 1
    text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
    try:
        for line in text:
            line.encode()  # fails on the line that holds the bad bytes; decoding works in blocks
            yield number, line
            number += 1
    except UnicodeError:
        raise BadInput(number, "This is not UTF-8 text. Save the file as UTF-8.") from None


def _parse(text: str, first_line: int, between: re.Pattern[str] = _SPACE) -> Iterator[Document]:
    line, start, end = first_line, 0, 0
    while (next_start := _skip(between, text, end)) < len(text):
        line, start = line + text.count("\n", start, next_start), next_start
        try:
            value, end = jsontext.loads_next(text, start)
            too_deep = text.count("[", start, end) + text.count("{", start, end) > _MAX_DEPTH
            if too_deep and jsontext.deeper_than(value, _MAX_DEPTH):
                raise RecursionError
        except simplejson.JSONDecodeError as error:
            raise _bad_syntax(error, first_line + error.lineno - 1, line) from None
        except RecursionError:
            raise BadInput(line, "The JSON is nested too deep.") from None
        except (ValueError, ArithmeticError):
            raise BadInput(line, "A number has too many digits. Make it a string.") from None
        yield Document(line, text[start:end], value)


def _bad_syntax(error: simplejson.JSONDecodeError, line: int, value_line: int) -> BadInput:
    reason = error.msg.partition(" %r")[0].removesuffix(" at").removesuffix(" starting")
    found = error.doc[error.pos : error.pos + _SHOWN_CHARS].partition("\n")[0]
    place = f"column {error.colno}" + (f", {found!r}" if found else ", where the line ends")
    within = f" The value starts on line {value_line}." if value_line < line else ""
    return BadInput(line, f"Not valid JSON at {place}: {reason}.{within}")


def _skip(filler: re.Pattern[str], text: str, start: int) -> int:
    found = filler.match(text, start)
    return found.end() if found else start

"""`turnlog ls`, `show`, `search` and `sweep`.

They import what reads messages only when they print some, so that the others start quickly.
"""

import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated

import typer
from rich.cells import cell_len

from turnlog.cli.output import Failure, count, one_line, print_json, short_time
from turnlog.cli.remote import AsJson, Url, connect, given, session_path
from turnlog.jsontext import JsonObject

commands = typer.Typer()

_HEADINGS = ("ID", "PRINCIPAL", "EVENTS", "CREATED", "EXPIRES")

Limit = Annotated[int | None, typer.Option(min=1, help="Stop after this many.")]


@commands.command()
def ls(
    principal: Annotated[str | None, typer.Option(help="Only this owner's.")] = None,
    metadata: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only with this entry.")
    ] = None,
    newest: Annotated[bool, typer.Option("--newest", help="Newest first.")] = False,
    limit: Limit = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """List sessions, oldest first."""
    query = {"principal_name": principal, "metadata": metadata, "order": "desc" if newest else None}
    with connect(url) as remote:
        pages = remote.items("/v1/sessions", "sessions", query, limit)
        none = "No session matches." if principal or metadata else "There are no sessions."
        for number, page in enumerate(_or_say(none, pages)):
            if as_json:
                _print_all(page)
            elif sys.stdout.isatty():
                _print_table([_HEADINGS] * (number == 0) + [_row(session) for session in page])
            else:
                for session in page:
                    typer.echo("\t".join(_row(session)))


def _or_say(none: str, pages: Iterable[list[JsonObject]]) -> Iterator[list[JsonObject]]:
    """The pages that hold something. Without any, `none` goes to standard error."""
    found = False
    for page in filter(None, pages):
        found = True
        yield page
    if not found:
        typer.echo(none, err=True)


def _row(session: JsonObject) -> tuple[str, ...]:
    expires_at = session["expires_at"]
    return (
        one_line(session["id"]),
        one_line(session["metadata"].get("principal_name") or "-"),
        str(session["version"]),
        short_time(session["created_at"]),
        short_time(expires_at) if expires_at else "never",
    )


def _print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True)]
        typer.echo("  ".join(cells).rstrip())


def _print_all(values: Iterable[JsonObject]) -> None:
    for value in values:
        print_json(value)


@commands.command()
def show(
    session_id: Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")],
    view: Annotated[bool, typer.Option("--view", help="The active view, not the log.")] = False,
    at: Annotated[int | None, typer.Option(min=0, help="The view at this version.")] = None,
    last: Annotated[
        int | None, typer.Option(min=1, help="The newest N events, from the start of their turn.")
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Print a session's log, or its view."""
    from turnlog.cli.rendering import transcript_entry

    with connect(url) as remote:
        path = session_path(session_id, "view" if view or at is not None else "events")
        if view or at is not None or last is not None:
            events = remote.call("GET", path, params=given({"at": at, "last": last}))["events"]
        else:
            events = chain.from_iterable(remote.items(path, "events", {}))
        if as_json:
            _print_all(events)
        else:
            for event in events:
                typer.echo(transcript_entry(event))


@commands.command()
def search(
    keywords: Annotated[
        list[str] | None, typer.Argument(metavar="KEYWORD", help="Text to find, in any case.")
    ] = None,
    principal: Annotated[str | None, typer.Option(help="Search this owner's sessions.")] = None,
    session: Annotated[str | None, typer.Option(help="Search this session.")] = None,
    pattern: Annotated[str | None, typer.Option(help="A regular expression.")] = None,
    match_all: Annotated[bool, typer.Option("--all", help="Every keyword, not any.")] = False,
    role: Annotated[list[str] | None, typer.Option(help="Only messages of this role.")] = None,
    limit: Limit = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Find messages in a session or a principal's, covered ones too."""
    from turnlog.cli.rendering import search_hit

    if (principal is None) == (session is None):
        raise Failure("Say where to search, with either --principal or --session.")
    if not (keywords or pattern):
        raise Failure("Say what to search for, with keywords or --pattern.")
    query = {"principal_name": principal, "keyword": keywords, "pattern": pattern, "role": role}
    query["match"] = "all" if match_all else None
    with connect(url) as remote:
        path = "/v1/search" if session is None else session_path(session, "events")
        pages = remote.items(path, "events", query, limit)
        events = chain.from_iterable(_or_say("No message matches.", pages))
        if as_json:
            _print_all(events)
        else:
            for event in events:
                typer.echo(search_hit(event, keywords or []))


@commands.command()
def sweep(
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those expired by this RFC 3339 time.")
    ] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Delete expired sessions for good."""
    with connect(url) as remote:
        answer = remote.call("POST", "/v1/expiry-sweeps", json={"before": before})
    if as_json:
        print_json(answer)
    else:
        typer.echo(f"Deleted {count(answer['deleted'], 'expired session')}.")

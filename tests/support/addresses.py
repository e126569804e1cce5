"""The parts of a PostgreSQL URL."""

from urllib.parse import parse_qsl, urlencode, urlsplit


def address_of(url: str) -> tuple[str, int]:
    """The host, or the folder of a socket, and the port."""
    parts = urlsplit(url)
    options = dict(parse_qsl(parts.query))
    return parts.hostname or options["host"], parts.port or int(options.get("port", 5432))


def with_address(url: str, host: str, port: int) -> str:
    parts = urlsplit(url)
    login = "".join(parts.netloc.rpartition("@")[:2])
    options = dict(parse_qsl(parts.query)) | {"host": host, "port": port}
    return f"{parts.scheme}://{login}{parts.path}?{urlencode(options)}"


def with_database(url: str, name: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}/{name}?{parts.query}".removesuffix("?")

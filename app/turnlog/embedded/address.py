"""How the service and an operator reach the server's socket."""

import os
import shlex
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from turnlog.embedded.cluster import DATABASE, SUPERUSER
from turnlog.embedded.folders import open_private

PORT = 5432  # Only a part of the socket's name.
SOCKET_NAME = f".s.PGSQL.{PORT}"
_LONGEST_SOCKET_PATH = 103  # On macOS; Linux allows 107 bytes.


@dataclass(frozen=True)
class Address:
    socket_dir: Path

    @property
    def url(self) -> str:
        host = quote(str(self.socket_dir))
        return f"postgresql://{SUPERUSER}@/{DATABASE}?host={host}&port={PORT}"

    def is_listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket_dir / SOCKET_NAME)) == 0

    def write_shell_settings(self, path: Path, bin_dir: Path) -> None:
        """Write a file that, once sourced, makes plain `psql` and `pg_dump` work."""
        with open(path, "w", encoding="utf-8", opener=open_private) as file:
            file.write(
                f"export PGHOST={shlex.quote(str(self.socket_dir))}\n"
                f"export PGPORT={PORT} PGUSER={SUPERUSER} PGDATABASE={DATABASE}\n"
                f'export PATH={shlex.quote(str(bin_dir))}:"$PATH"\n'
            )


@contextmanager
def address_of(cluster: Path) -> Iterator[Address]:
    """The socket is in `cluster`. Where clients cannot use that path, they get a short link."""
    fits = len(os.fsencode(cluster / SOCKET_NAME)) <= _LONGEST_SOCKET_PATH
    if fits and "," not in str(cluster):  # Clients read a comma as a list of hosts.
        yield Address(cluster)
        return
    # TMPDIR may be too long as well.
    with TemporaryDirectory(prefix="turnlog-", dir="/tmp") as private:
        link = Path(private, "socket")
        link.symlink_to(cluster)
        yield Address(link)

"""PgBouncer in transaction mode, in front of every database of a server."""

import os
import pwd
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.support.addresses import address_of, with_address

_PORT = 6432  # only a part of the socket's name
_CONFIGURATION = """
[databases]
* = {server}

[pgbouncer]
unix_socket_dir = {folder}
listen_port = {port}
auth_type = any
pool_mode = transaction
max_prepared_statements = {prepared}
max_client_conn = 1000
default_pool_size = 20
; Successive transactions land on different connections, as they do under load.
server_round_robin = 1
server_idle_timeout = 5
server_login_retry = 1
log_connections = 0
log_disconnections = 0
"""


@contextmanager
def running_pgbouncer(program: str, url: str, *, prepared_statements: bool) -> Iterator[str]:
    """Yields `url` as it is through the pooler."""
    parts, (host, port) = urlsplit(url), address_of(url)
    login = {"host": host, "port": port, "user": parts.username, "password": parts.password}
    server = " ".join(f"{name}='{unquote(str(value))}'" for name, value in login.items() if value)
    with tempfile.TemporaryDirectory(prefix="turnlog-") as folder:
        configuration, log = Path(folder, "pgbouncer.ini"), Path(folder, "log")
        prepared = 200 if prepared_statements else 0
        configuration.write_text(
            _CONFIGURATION.format(server=server, folder=folder, port=_PORT, prepared=prepared)
        )
        user = None
        if os.geteuid() == 0:  # which it refuses to be
            user = Path(host).stat().st_uid if host[0] == "/" else pwd.getpwnam("nobody").pw_uid
            for path in (folder, configuration):
                os.chown(path, user, -1)
        with (
            log.open("w") as output,
            subprocess.Popen([program, configuration], user=user, stderr=output) as process,
        ):
            try:
                while not Path(folder, f".s.PGSQL.{_PORT}").exists():
                    assert process.poll() is None, log.read_text()
                    time.sleep(0.01)
                yield with_address(url, folder, _PORT)
            finally:
                process.kill()

"""The user that PostgreSQL runs as. It refuses to be root."""

import os
import pwd
import shlex
from contextlib import suppress
from pathlib import Path

from turnlog.errors import StartupError

_UNPRIVILEGED_USERS = ("turnlog", "postgres", "nobody")


def account_for(cluster: Path) -> pwd.struct_passwd | None:
    """The user to switch to for the database in `cluster`; None to stay the current one."""
    owner = cluster.stat().st_uid if cluster.exists() else None
    if os.geteuid() != 0:
        if owner not in (None, os.geteuid()):
            raise StartupError(
                f"The database in {cluster} belongs to another user. Start turnlog as the user "
                "who created it, or choose another TURNLOG_DATA_DIR."
            )
        return None
    if owner is None:
        return _unprivileged_user()
    if owner != 0:
        with suppress(KeyError):
            return pwd.getpwuid(owner)
    raise StartupError(
        f"The database in {cluster} must belong to an unprivileged user. Run: "
        f"chown -R {_unprivileged_user().pw_name}: {shlex.quote(str(cluster))}"
    )


def _unprivileged_user() -> pwd.struct_passwd:
    for name in _UNPRIVILEGED_USERS:
        with suppress(KeyError):
            return pwd.getpwnam(name)
    raise StartupError(
        "PostgreSQL does not run as root, and this machine has no user to run it as. Run "
        "`useradd --system turnlog`, or start turnlog as an ordinary user."
    )

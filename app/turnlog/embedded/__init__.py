"""The private PostgreSQL that `turnlog serve` runs when no database URL is set."""

import os

from turnlog.errors import StartupError

if os.name != "posix":
    raise StartupError(
        "The embedded PostgreSQL needs Linux, macOS or WSL. Set TURNLOG_DATABASE_URL instead."
    )

from turnlog.embedded.binaries import postgres_bin
from turnlog.embedded.lifecycle import embedded_postgres

__all__ = ["embedded_postgres", "postgres_bin"]

"""Where things live. Root uses system folders, because PostgreSQL's user cannot enter its home."""

import os
from pathlib import Path

import platformdirs


def default_data_dir() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/turnlog")
    return platformdirs.user_data_path("turnlog")


def cache_dir() -> Path:
    if os.geteuid() == 0:
        return Path("/var/cache/turnlog")
    return platformdirs.user_cache_path("turnlog")


def create_folder(folder: Path) -> None:
    """Create what is missing so that PostgreSQL's user can pass; what exists keeps its mode."""
    if folder.is_dir():
        return
    create_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    if os.geteuid() == 0:
        folder.chmod(0o755)  # The mode given to mkdir is subject to the umask.


def open_private(path: str | Path, flags: int) -> int:
    """An `opener` for files that only their owner may read, which follows no planted link."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)

"""What `postmaster.pid` says about the server that wrote it."""

from pathlib import Path

from turnlog.embedded.address import SOCKET_NAME, Address

# Relative to the data folder, so that the server is not bound by the length of its path.
SOCKET_DIRECTORY = "."

_NAME = "postmaster.pid"
_PID_LINE, _SOCKET_DIRECTORY_LINE, _STATUS_LINE = 0, 4, 7


def is_ready(cluster: Path, pid: int) -> bool:
    lines = _read(cluster)
    return lines.get(_PID_LINE) == str(pid) and lines.get(_STATUS_LINE) == "ready"


def remove_if_stale(cluster: Path, address: Address) -> None:
    """Remove the lock files of a killed server. The caller knows that its own have all ended.

    PostgreSQL asks only whether the pid exists, so a zombie, or a pid reused after a reboot, would
    block every start. A server that someone started by hand keeps its files.
    """
    started_here = _read(cluster).get(_SOCKET_DIRECTORY_LINE) == SOCKET_DIRECTORY
    if started_here and not address.is_listening():
        for name in (f"{SOCKET_NAME}.lock", _NAME):
            (cluster / name).unlink(missing_ok=True)


def _read(cluster: Path) -> dict[int, str]:
    try:
        text = (cluster / _NAME).read_text(errors="replace")
    except FileNotFoundError:
        return {}
    return {number: line.strip() for number, line in enumerate(text.splitlines())}

"""Finding PostgreSQL's programs, and installing them on first use."""

import shutil
import subprocess
import sys
from pathlib import Path

from turnlog.embedded import folders
from turnlog.embedded.locks import exclusive_lock
from turnlog.errors import StartupError

CHANNEL = "conda-forge"
MAJOR_VERSION = 18
_PROGRAMS = ("postgres", "initdb", "pg_ctl")
_ALTERNATIVES = (
    "set TURNLOG_POSTGRES_BIN to the `bin` folder of an installed PostgreSQL, or "
    "TURNLOG_DATABASE_URL to a running one"
)


def postgres_bin(bin_dir: Path | None) -> Path:
    """The folder of the programs: `bin_dir` if given, else a copy that is installed once."""
    if bin_dir is not None:
        return _checked(bin_dir.expanduser().absolute())
    prefix = folders.cache_dir() / f"postgresql-{MAJOR_VERSION}"
    try:
        _install_once(prefix)
    except OSError as error:
        raise StartupError(
            f"Cannot install PostgreSQL in {prefix}: {error}. Make that folder writable, or "
            f"{_ALTERNATIVES}."
        ) from error
    return prefix / "bin"


def _checked(bin_dir: Path) -> Path:
    for program in _PROGRAMS:
        if not shutil.which(bin_dir / program):
            raise StartupError(
                f"There is no program `{program}` in {bin_dir}. Set TURNLOG_POSTGRES_BIN to the "
                "`bin` folder of a PostgreSQL server, such as /usr/lib/postgresql/18/bin."
            )
    return bin_dir


def _install_once(prefix: Path) -> None:
    # Packages have their prefix written into them, so a finished copy cannot be renamed into place.
    finished = prefix / ".installed"
    if finished.exists():
        return
    folders.create_folder(prefix.parent)
    with exclusive_lock(prefix.with_suffix(".lock")) as lock:
        if not finished.exists():
            _install(prefix, lock)
            finished.touch()


def _install(prefix: Path, lock: int) -> None:
    print(f"Installing PostgreSQL {MAJOR_VERSION} in {prefix} (first start only)", file=sys.stderr)
    scratch = prefix.with_suffix(".download")
    for leftover in (prefix, scratch):
        shutil.rmtree(leftover, ignore_errors=True)
    script = Path(__file__).with_name("download.py")
    # A process of its own keeps rattler's threads and memory out of the service, and has a umask
    # under which PostgreSQL's user can read the result.
    download = subprocess.run(
        [sys.executable, "-P", script, CHANNEL, f"postgresql {MAJOR_VERSION}.*", prefix, scratch],
        stdout=subprocess.PIPE,
        text=True,
        umask=0o022,
        pass_fds=[lock],
    )
    shutil.rmtree(scratch, ignore_errors=True)
    if download.returncode != 0:
        raise StartupError(
            f"Could not install PostgreSQL from {CHANNEL}. Check the network and start again. On "
            f"a machine that is offline, {_ALTERNATIVES}.\n{download.stdout.strip()}"
        )

"""File locks that child processes can inherit.

The kernel frees such a lock when the last process that holds its descriptor ends, however it ends.
So it also covers the children that a killed service left behind. Lock libraries unlock explicitly
and hide the descriptor, which rules that out.
"""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from turnlog.embedded.folders import open_private


@contextmanager
def exclusive_lock(path: Path, *, while_taken: Callable[[], None] | None = None) -> Iterator[int]:
    """Wait for the lock and yield its descriptor. `while_taken` runs after each failed try."""
    descriptor = open_private(path, os.O_RDWR | os.O_CREAT)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (fcntl.LOCK_NB if while_taken else 0))
                break
            except BlockingIOError:
                if while_taken:
                    while_taken()
        yield descriptor
    finally:
        os.close(descriptor)

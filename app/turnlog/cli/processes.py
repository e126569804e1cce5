"""The processes of `turnlog serve`: one that serves, or several workers and their parent."""

import gc
import logging
import multiprocessing
import os
import resource
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from turnlog import metrics
from turnlog.api.protocol import BoundedHttp
from turnlog.errors import StartupError
from turnlog.logs import configure_logging
from turnlog.settings import Settings, load_settings

_SHUTDOWN_SECONDS = 25
_KEEP_ALIVE_SECONDS = 75  # longer than clients and balancers keep a connection, so they close first
_HUNG_WORKER_SECONDS = 60
_OPEN_FILES = 65_536
_OBJECTS_PER_COLLECTION = 20_000  # above what the requests in flight hold, and free by themselves

log = logging.getLogger(__name__)


@contextmanager
def reserve(host: str, port: int) -> Iterator[socket.socket]:
    """A bound socket. It refuses connections until `run`, so a balancer goes elsewhere."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with _listening_on(host, port):
            listener.bind((host, port))
        yield listener


@contextmanager
def _listening_on(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StartupError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with --port "
            "or --host."
        ) from None


def run(listener: socket.socket, workers: int, settings: Settings) -> None:
    """Serves until a signal, then finishes the requests in flight."""
    config = uvicorn.Config(
        f"{__name__}:{worker.__name__}",
        factory=True,
        workers=workers,
        loop="uvloop",
        http=partial(BoundedHttp, settings.client_timeout_seconds),  # type: ignore[arg-type]
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=_HUNG_WORKER_SECONDS,
    )
    host, port, *_ = listener.getsockname()
    with _listening_on(host, port):
        listener.listen(config.backlog)
    log.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    if workers == 1:
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
        return
    with TemporaryDirectory(prefix="turnlog-metrics-") as folder:
        os.environ[metrics.MULTIPROCESS_DIR] = folder
        _Parent(config, [listener]).run()


class _Parent(Multiprocess):
    _known: frozenset[int] = frozenset()

    def keep_subprocess_alive(self) -> None:
        for process in self.processes:
            process.child_conn.close()  # or the check of a dying worker waits out its time-out
        before = self._known | self._pids()
        super().keep_subprocess_alive()
        self._known = self._pids()
        for pid in before - self._known:
            log.warning("worker ended", extra={"worker": pid})
            metrics.forget_worker(pid)

    def terminate_all(self) -> None:
        for listener in self.sockets:
            listener.close()  # or new connections would queue for workers that no longer accept
        super().terminate_all()

    def run(self) -> None:
        super().run()
        if any(process.exitcode == STARTUP_FAILURE for process in self.processes):
            raise StartupError("A worker could not start. The log above says why.")

    def _pids(self) -> frozenset[int]:
        return frozenset(process.pid for process in self.processes if process.pid)


def worker() -> ASGIApp:
    from turnlog.api.app import create_app  # the parent of several workers does without it

    if parent := multiprocessing.parent_process():
        configure_logging()
        threading.excepthook = _log_thread_failure
        threading.Thread(target=_stop_after, args=[parent], daemon=True).start()
    try:
        app = create_app(load_settings())
    except StartupError as error:  # `.env` or the file of keys has changed since the start
        log.error("%s", error)
        sys.exit(STARTUP_FAILURE)
    sys.setswitchinterval(0.0002)  # a thread at work on a large request gives way quickly
    gc.freeze()  # what has been imported is never garbage
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    # Each listener to a stream holds a socket, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports a hard limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    return app


def _stop_after(parent: BaseProcess) -> None:
    """A parent that is killed cannot stop its workers, and they would keep the port."""
    parent.join()
    signal.raise_signal(signal.SIGTERM)


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    # uvicorn's health check ends this way whenever the parent hangs up.
    if not isinstance(failure.exc_value, EOFError | ConnectionError):
        log.error("thread failed", exc_info=failure.exc_value)

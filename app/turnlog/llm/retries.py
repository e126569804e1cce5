"""When a failed call is made again."""

import time
from asyncio import sleep
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from turnlog.errors import SummarizerFailed

T = TypeVar("T")

ATTEMPTS = 3
# Told to wait longer, we report the failure at once rather than keep the caller hanging.
MAX_DELAY_SECONDS = 30

_backoff = wait_exponential(multiplier=0.5) + wait_random(0, 0.125)


class Transient(SummarizerFailed):
    """A failure that may pass. `delay` is how many seconds the endpoint asked us to wait."""

    def __init__(self, detail: str, delay: float | None = None) -> None:
        super().__init__(detail)
        self.delay = delay


async def with_retries(attempt: Callable[..., Awaitable[T]], *arguments: object) -> T:
    retrying = AsyncRetrying(
        retry=retry_if_exception(_passes_soon),
        stop=stop_after_attempt(ATTEMPTS),
        wait=_delay,
        sleep=sleep,
        reraise=True,
    )
    return await retrying(attempt, *arguments)


def delay_hint(headers: Mapping[str, str]) -> float | None:
    """The seconds that an answer asks us to wait, if it says so intelligibly."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) / per_second) >= 0:
                return seconds
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after")):
            return max(0, mktime_tz(date) - time.time())
    return None


def _passes_soon(error: BaseException) -> bool:
    return isinstance(error, Transient) and (error.delay or 0) <= MAX_DELAY_SECONDS


def _delay(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, Transient) and error.delay is not None:
        return error.delay
    return _backoff(state)

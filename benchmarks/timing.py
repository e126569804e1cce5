"""Clocks, and the order in which things are put on them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from statistics import median
from time import perf_counter
from typing import TypeVar

Name = TypeVar("Name")
Operation = Callable[[], Awaitable[object]]
Sampler = Callable[[], Awaitable[float]]
Samples = list[float]  # one for each run


class WrongAnswer(Exception):
    """The time of a wrong answer means nothing, so the run stops."""


def check(holds: object, claim: str) -> None:
    if not holds:
        raise WrongAnswer(f"It is not true that {claim}.")


async def milliseconds(operation: Operation) -> float:
    start = perf_counter()
    await operation()
    return (perf_counter() - start) * 1_000


async def p50(operation: Operation, seconds: float) -> float:
    """Milliseconds, with one call after another."""
    deadline = perf_counter() + seconds
    times = [await milliseconds(operation)]
    while perf_counter() < deadline:
        times.append(await milliseconds(operation))
    return median(times)


async def per_second(clients: list[Operation], seconds: float) -> float:
    """Each client calls again as soon as it has its answer."""
    start = perf_counter()

    async def keep_calling(operation: Operation) -> int:
        calls = 0
        while not calls or perf_counter() < start + seconds:
            await operation()
            calls += 1
        return calls

    return sum(await asyncio.gather(*map(keep_calling, clients))) / (perf_counter() - start)


async def interleave(samplers: Mapping[Name, Sampler], runs: int) -> dict[Name, Samples]:
    """Each run takes one sample of each, and starts one further on, so drift touches all alike."""
    names = list(samplers)
    samples: dict[Name, Samples] = {name: [] for name in names}
    for run in range(runs):
        first = run % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(await samplers[name]())
    return samples

"""Figures as Markdown."""

import os
import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from benchmarks.timing import Samples


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(samples: Samples, unit: str = "") -> str:
    """The median of the runs, then the least and the greatest."""
    if not samples:
        return ""
    middle = number(median(samples)) + unit
    if len(samples) == 1:
        return middle
    return f"{middle} ({number(min(samples))} to {number(max(samples))})"


def ratios(these: Samples, those: Samples) -> Samples:
    """Run by run, since the samples of one run were taken under the same conditions."""
    return [this / that for this, that in zip(these, those, strict=True)]


def differences(these: Samples, those: Samples) -> Samples:
    return [this - that for this, that in zip(these, those, strict=True)]


@dataclass(frozen=True)
class Target:
    measure: str
    samples: Samples
    at_most: float | None = None
    at_least: float | None = None
    unit: str = "×"

    @property
    def met(self) -> bool:
        if self.at_least is not None:
            return median(self.samples) >= self.at_least
        return self.at_most is not None and median(self.samples) <= self.at_most

    @property
    def row(self) -> list[str]:
        bound = f"≤ {self.at_most:g}" if self.at_least is None else f"≥ {self.at_least:g}"
        verdict = "met" if self.met else "**missed**"
        return [self.measure, spread(self.samples, self.unit), bound + self.unit, verdict]


class Report:
    """Prints as it goes, so that a long run can be read early."""

    def __init__(self) -> None:
        self.judged: list[Target] = []

    def text(self, paragraph: str) -> None:
        print(paragraph, end="\n\n", flush=True)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[str | Samples]]) -> None:
        lines = [
            f"| {' | '.join(cell if isinstance(cell, str) else spread(cell) for cell in row)} |"
            for row in (columns, ["---"] * len(columns), *rows)
        ]
        self.text("\n".join(lines))

    def targets(self, *targets: Target) -> None:
        self.judged += targets
        if targets:
            self.table(["Measure", "Result", "Target", ""], [target.row for target in targets])

    def summary(self) -> None:
        missed = [target.row for target in self.judged if not target.met]
        self.text(
            f"## Summary\n\nTargets met: {len(self.judged) - len(missed)} of {len(self.judged)}."
        )
        if missed:
            self.table(["Measure", "Result", "Target", ""], missed)


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return (
        f"{next(models, platform.machine())}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )

"""The long run: `uv run python -m tests.faults`."""

import argparse
import asyncio
import sys

from tests.faults.rig import running_rig
from tests.faults.run import run


async def main(seed: int, events: int, faults: int) -> bool:
    async with running_rig() as rig:
        history, violations = await run(rig, seed=seed, events=events, faults=faults, report=print)
    print(f"\nseed: {seed}")
    for name, count in sorted(history.counts.items()):
        print(f"{name}: {count}")
    print(f"violations: {len(violations)}")
    for kind, detail in violations[:20]:
        print(f"  {kind}: {detail}")
    return not violations


parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--events", type=int, default=100_000, help="acknowledged events, at least")
parser.add_argument("--faults", type=int, default=60)
sys.exit(0 if asyncio.run(main(**vars(parser.parse_args()))) else 1)

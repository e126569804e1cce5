"""A script that installs one conda package: `download.py CHANNEL SPEC PREFIX SCRATCH`."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(channel: str, spec: str, prefix: Path, scratch: Path) -> None:
    records = await rattler.solve(
        [channel],
        [spec],
        gateway=rattler.Gateway(cache_dir=scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Downloading {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr)
    await rattler.install(
        records, prefix, cache_dir=scratch / "packages", show_progress=sys.stderr.isatty()
    )


if __name__ == "__main__":
    channel, spec, prefix, scratch = sys.argv[1:]
    try:
        asyncio.run(install(channel, spec, Path(prefix), Path(scratch)))
    except KeyboardInterrupt:
        os._exit(130)
    except Exception as error:  # rattler's errors share no base class.
        print(error, flush=True)
        os._exit(1)
    # rattler's threads may still call into Python while the interpreter shuts down.
    os._exit(0)

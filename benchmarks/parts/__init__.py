"""Each module is one part of the run: `async def run(bench)` measures and prints."""

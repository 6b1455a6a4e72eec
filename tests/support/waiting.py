"""Waiting for a condition. No test passes or fails by how fast the machine is."""

import asyncio
import time

HANG_SECONDS = 120  # the one deadline: nothing that works takes this long, even on a busy machine
SHORTEST_PAUSE = 0.001
LONGEST_PAUSE = 0.02  # checking more often would take the cores from what is awaited


def pauses_until(condition, explain=lambda: "It never happened."):
    """Yields how long to pause before each next check, and fails with `explain()` on a hang."""
    started = time.monotonic()
    while not condition():
        waited = time.monotonic() - started
        assert waited < HANG_SECONDS, explain()
        yield min(SHORTEST_PAUSE + waited / 10, LONGEST_PAUSE)


def until(*arguments):
    for pause in pauses_until(*arguments):
        time.sleep(pause)


async def eventually(*arguments):
    for pause in pauses_until(*arguments):
        await asyncio.sleep(pause)

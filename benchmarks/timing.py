"""Timing that is fair to calls which share a machine."""

import time
from collections.abc import Callable, Sequence
from statistics import median

Call = Callable[[], object]
ROUNDS = 3


def fastest(calls: Sequence[Call], seconds: float = 0.3) -> list[float]:
    """The seconds that each warmed-up call takes: its lowest median in a few rounds of taking turns."""
    rounds = [[turn(call, seconds / ROUNDS) for call in calls] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def turn(call: Call, seconds: float) -> float:
    """The median time of as many calls as fit, and of one at least."""
    settle()
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        times.append(once(call))
    return median(times)


def once(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def settle(nap: float = 0.01, most_naps: int = 50) -> None:
    """Waits for this process to go idle: BLAS and OpenMP threads spin for a while after their work."""
    for _ in range(most_naps):
        before = time.process_time()
        time.sleep(nap)
        if time.process_time() - before < nap / 10:
            return

"""What every benchmark shares."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """Seconds for the same work, and the ratio `theirs / ours` that is aimed for."""

    job: str
    peer: str
    ours: float
    theirs: float
    target: float | None = None


def best_time(function: Callable[[], object], repeats: int = 5) -> float:
    """The shortest of `repeats` calls, after one that warms up."""
    function()
    best = math.inf
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        best = min(best, time.perf_counter() - start)
    return best

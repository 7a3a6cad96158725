"""95% intervals that stay open when data is scarce."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from td_envs.checks import Floats

LEVEL = 0.95


class Estimate(NamedTuple):
    """A value and its 95% interval: three numbers, or three arrays."""

    value: Any
    low: Any
    high: Any

    def __str__(self) -> str:
        if np.ndim(self.value):
            return repr(self)
        if np.isnan(self.value):
            return "unknown"
        return f"{self.value:.5g} (95% interval {self.low:.5g} to {self.high:.5g})"


def quantile(degrees: Any = np.inf) -> Any:
    """How many standard errors the interval reaches to each side."""
    return special.stdtrit(degrees, (1 + LEVEL) / 2)


def half_width(margin: Any, leverage: Any, spread: float, doubt: Any = 0.0) -> Any:
    """Widen the usual `margin` for what the data has not shown.

    After m = 1 / `leverage` tries, an outcome that never came may still have the chance
    1 − 0.05^(1/m), about 3 / m, and change the return by `spread`. `doubt` is the chance of
    reaching a state whose future is unknown.
    """
    if spread == np.inf:
        return margin + np.inf
    unseen = 1 - (1 - LEVEL) ** leverage
    # Adding cubes lets the larger one rule, so that with ample data this is the usual margin.
    return (np.cbrt((margin / spread) ** 3 + unseen**3) + doubt) * spread


def around(value: Any, width: Any, bounds: tuple[float, float]) -> Estimate:
    """The interval of this half width, inside the bounds that every return respects."""
    low, high = np.clip(value - width, *bounds), np.clip(value + width, *bounds)
    parts = value, np.minimum(low, value), np.maximum(high, value)
    return Estimate._make(parts if np.ndim(value) else map(float, parts))


def mean_estimate(samples: Floats, bounds: tuple[float, float]) -> Estimate:
    """The mean of independent returns."""
    n, spread = len(samples), float(np.ptp(samples) or abs(samples[0]) or np.inf)
    margin = quantile(n - 1) * samples.std(ddof=1) / np.sqrt(n) if n > 1 else 0.0
    return around(samples.mean(), half_width(margin, 1 / n, spread), bounds)

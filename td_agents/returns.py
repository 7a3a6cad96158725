"""Weighted returns for rollout arrays."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from td_agents.kernels.arguments import Method
from td_agents.kernels.updates import filter_rollout
from td_agents.weightings import Lambda, LambdaMu, Mixture, NStep, Weighting, checked_weighting
from td_envs import checks
from td_envs.checks import Bools, Floats, frozen
from td_envs.compiled import THREADS, thread_map


def weighted_returns(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    weighting: Weighting,
    *,
    gamma: float = 1.0,
) -> Floats:
    """The targets V(s_t) + Σ_j γ^j h_tj δ_{t+j}, for arrays of shape (T,) or (T, n_envs).

    With `Lambda` these are λ-returns, and subtracting `values` gives GAE. `next_values[t]` is the
    value of the observation that step t led to, before any reset; it is ignored where the step
    terminated. A truncated step and the last row bootstrap from it. The t of a `Table` counts
    from the episode's first row.

    >>> from td_agents import Lambda
    >>> weighted_returns([1, 2], [0, 4], [4, 8], [0, 0], [0, 1], Lambda(0.5), gamma=0.5)
    array([3.5, 6. ])
    """
    paid = checks.floats("rewards", rewards)
    now, later = checks.floats("values", values), checks.floats("next_values", next_values)
    absorbed, cut = _flags("terminated", terminated), _flags("truncated", truncated)
    others: dict[str, Any] = {"values": now, "next_values": later}
    for name, array in (others | {"terminated": absorbed, "truncated": cut}).items():
        if array.shape != paid.shape:
            raise ValueError(f"{name} has shape {array.shape}, but rewards has {paid.shape}")
    returns, sound = _filter(paid, now, later, absorbed, absorbed | cut, weighting, gamma)
    if not sound:  # only then is it worth looking for the cause
        used = {"rewards": paid, "values": now, "next_values": np.where(absorbed, 0, later)}
        for name, array in (used | {"the return": returns}).items():
            checks.finite(name, array)
    return returns


def filtered(x: ArrayLike, ends: ArrayLike, weighting: Weighting, gamma: float = 1.0) -> Floats:
    """g_t = Σ_j γ^j h_tj x_{t+j} down each column, stopping after each step marked in `ends`."""
    inputs, stops = checks.floats("x", x), _flags("ends", ends)
    if stops.shape != inputs.shape:
        raise ValueError(f"ends has shape {stops.shape}, but x has {inputs.shape}")
    return _filter(inputs, None, None, stops, stops, weighting, gamma)[0]


def _flags(name: str, flags: ArrayLike) -> Bools:
    given = np.asarray(flags, order="C")
    result = given.astype(np.bool_, copy=False)
    if result is not given and (wrong := result != given).any():
        place = np.argwhere(wrong)[0].tolist()
        raise ValueError(f"{name}{place} is {given[tuple(place)]}; flags are True or False")
    return result


@lru_cache(maxsize=32)
def _fixed_method(weighting: Weighting, gamma: float) -> Method:
    return Method.of([checked_weighting(weighting).filter()], gamma)


def _filter(
    x: Floats,
    values: Floats | None,
    later: Floats | None,
    terminated: Bools,
    ends: Bools,
    weighting: Weighting,
    gamma: float,
) -> tuple[Floats, bool]:
    """The result, and whether all that went into it was finite."""
    if x.ndim not in (1, 2):
        raise ValueError(f"expected arrays of shape (T,) or (T, n_envs), not {x.shape}")
    shape, gamma = (len(x), x.shape[1] if x.ndim == 2 else 1), checks.discount(gamma)
    if type(weighting) not in (Lambda, LambdaMu, NStep, Mixture):  # it may change, or depend on t
        begins = np.flatnonzero(np.insert(ends.reshape(shape).T, 0, True, axis=1))
        longest = np.diff(begins, append=(shape[0] + 1) * shape[1]).max(initial=1)
        method = Method.of([checked_weighting(weighting).filter(int(longest))], gamma)
    else:
        method = _fixed_method(weighting, gamma)
    # Read-only views, so that one compiled version serves read-only and writable input.
    flat: Any = [
        a if a is None else frozen(a.ravel()) for a in (x, values, later, terminated, ends)
    ]
    out, n_jobs = np.empty(shape), max(1, min(THREADS, shape[1] // 16, x.size // 100_000))

    def columns(job: int) -> bool:
        low, high = shape[1] * job // n_jobs, shape[1] * (job + 1) // n_jobs
        firsts, seconds = np.zeros(high - low), np.zeros(high - low)
        filter_rollout(*flat, method, firsts, seconds, out, low, high)  # type: ignore[call-arg]
        return bool(np.isfinite(seconds).all())

    return out.reshape(x.shape), all(thread_map(columns, range(n_jobs)))

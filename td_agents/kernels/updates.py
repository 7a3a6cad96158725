"""The TD(C_tk) update in its three timings, for one agent or for a lane of settings.

LSTD's sums and the returns of a rollout are here too, because they share its pieces.

G is Gurvits, Lin and Hanson (1994), and D is Dayan (1992). `w` holds the weights, and `phi` the
features or None for a table. Numba compiles only the branches that its None arguments leave.
"""

from typing import Any

import numpy as np

from td_agents.kernels.arguments import (
    DIVERGED,
    EPISODE,
    N_ACTIVE,
    ORIGIN,
    RATE,
    RECENT,
    SCALE,
    SEEN_AT,
    SEEN_IN,
    TIME,
    TOTAL,
    FeatureRows,
    Lookahead,
    Method,
    Pace,
    Scoring,
    Steps,
    Summed,
    Traces,
    Visits,
)
from td_agents.kernels.lanes import beyond, load, store, zero
from td_envs.checks import Bools, Floats, Ints
from td_envs.compiled import inlined, kernel

RUNAWAY = 1e30
"""An error this large is taken for divergence, long before the weights could overflow."""

Phi = FeatureRows | None


@inlined
def _at(array: Any, index: int) -> Any:
    """An unsigned index spares Numba's test for a negative one."""
    return array[np.uint64(index)]


@inlined
def _span(phi: Phi, row: int) -> range:
    if phi is None:
        return range(row, row + 1)
    return range(_at(phi.starts, row), _at(phi.starts, row + 1))


@inlined
def _entry(phi: Phi, place: int) -> tuple[int, float]:
    if phi is None:
        return place, 1.0
    return _at(phi.columns, place), _at(phi.values, place)


@inlined
def _value(w: Floats, phi: Phi, row: int) -> Any:
    """V(s) = φ(s) · w."""
    if phi is None:
        return load(w, row)
    total = zero(w)
    for place in _span(phi, row):
        total += _at(phi.values, place) * load(w, _at(phi.columns, place))
    return total


@inlined
def _step_size(pace: Pace, visits: Visits | None, factor: float, i: int) -> Any:
    alpha = load(pace.alpha, i if len(pace.alpha) > 1 else 0)
    if visits is None:
        return alpha * factor
    return alpha * visits.table[np.uint64(i), RATE]


@inlined
def _add(w: Floats, phi: Phi, row: int, g: Any, pace: Pace, visits: Any, factor: float) -> None:
    """w ← w + Diag(α) g φ(s)."""
    for place in _span(phi, row):
        i, x = _entry(phi, place)
        store(w, i, load(w, i) + _step_size(pace, visits, factor, i) * g * x)


@inlined
def _gather(change: Floats, phi: Phi, row: int, g: Any) -> None:
    """Δw ← Δw + g φ(s)."""
    for place in _span(phi, row):
        i, x = _entry(phi, place)
        store(change, i, load(change, i) + g * x)


@inlined
def _commit(w: Floats, change: Floats, i: int, alpha: Any) -> None:
    store(w, i, load(w, i) + alpha * load(change, i))
    store(change, i, zero(w))


@inlined
def _through_poles(x: Any, first: Any, second: Any, lam: Any, mu: Any) -> tuple[Any, Any]:
    """One step of 1 / ((1 − λz)(1 − μz)): two geometric sums in series."""
    first = x + lam * first
    return first, first + mu * second


@inlined
def _through_taps(method: Method, g: Floats, length: int) -> None:
    """Apply the filter's numerator in place."""
    delays = method.delays
    for t in range(0 if method.plain else length):
        total, row = zero(g), min(t, method.last_row) * len(delays)
        for tap in range(len(delays)):
            if t + delays[tap] >= length:
                break
            total += load(method.taps, row + tap) * load(g, t + delays[tap])
        store(g, t, total)


@inlined
def _episode_update(
    w: Floats, phi: Phi, steps: Steps, e: int, method: Method, pace: Pace, visits: Any,
    factor: float, summed: Summed, cost: int,
) -> bool:  # fmt: skip
    """G equations 4 and 6: w ← w + Diag(α) Σ_t g_t φ(s_t), with every g_t from the old weights.

    `cost` is about the number of features of a state. Returns False, with the weights untouched,
    if the errors have run away.
    """
    begin, g, change = steps.offsets[e], summed.errors, summed.change
    length, rows = steps.offsets[e + 1] - begin, steps.rows[begin + e :]
    lam, mu = load(method.poles, 0), load(method.poles, 1)
    first = second = later = size = zero(w)
    if not steps.terminated[e]:
        later = _value(w, phi, rows[length])
    for t in range(length - 1, -1, -1):
        value = _value(w, phi, _at(rows, t))
        delta = _at(steps.rewards, begin + t) + method.gamma * later - value
        first, second = _through_poles(delta, first, second, lam, mu)
        later, size = value, size + delta * delta
        if method.plain:
            _gather(change, phi, _at(rows, t), second)
        else:
            store(g, t, second)
    _through_taps(method, g, length)
    for t in range(0 if method.plain else length):
        _gather(change, phi, _at(rows, t), load(g, t))
    if beyond(size, RUNAWAY**2):
        return False
    if len(w) <= length * cost:  # go through the weights or the steps, whichever are fewer
        for i in range(len(w)):
            _commit(w, change, i, _step_size(pace, visits, factor, i))
    else:
        for row in rows[:length]:
            for place in _span(phi, row):
                i = _entry(phi, place)[0]
                _commit(w, change, i, _step_size(pace, visits, factor, i))
    if summed.low > -np.inf or summed.high < np.inf:  # G section 4.1; only tables have bounds
        for t in range(length):
            for i in range(rows[t] * w.size // len(w), (rows[t] + 1) * w.size // len(w)):
                w.flat[i] = min(max(w.flat[i], summed.low), summed.high)
    return True


@inlined
def _feed_traces(
    phi: Phi, rows: Ints, now: int, t: int, method: Method, traces: Traces, n_active: int,
    share: Any,
) -> int:  # fmt: skip
    """Add the features that the filter's taps reach at time t. Returns how many traces live."""
    for tap in range(len(method.delays)):
        delay = method.delays[tap]
        if delay > t:
            break
        height = load(method.taps, min(t - delay, method.last_row) * len(method.delays) + tap)
        for place in _span(phi, _at(rows, now - delay)):
            i, x = _entry(phi, place)
            store(traces.first, i, load(traces.first, i) + share * height * x)
            if _at(traces.expires, i) < 0:
                traces.active[n_active] = i
                n_active += 1
            traces.expires[np.uint64(i)] = t + traces.memory
    return n_active


@inlined
def _take_trace(
    traces: Traces, place: int, n_active: int, t: int, last: bool, lam: Any, mu: Any
) -> tuple[int, Any, int]:
    """Read one live trace, then fade or drop it. Returns its weight, it, and how many live on."""
    i = _at(traces.active, place)
    first = load(traces.first, i)
    second = trace = first + load(traces.second, i)
    if last or _at(traces.expires, i) <= t:
        first = second = zero(traces.first)
        n_active -= 1
        traces.active[place], traces.expires[i] = traces.active[n_active], -1
    store(traces.first, i, lam * first)
    store(traces.second, i, mu * second)
    return i, trace, n_active


@inlined
def _online_update(
    w: Floats, phi: Phi, steps: Steps, e: int, t: int, method: Method, pace: Pace, visits: Any,
    factor: float, traces: Traces, cursor: Ints,
) -> bool:  # fmt: skip
    """D equation 13: w ← w + Diag(α) δ_t z_t, with the trace z_t = Σ_j γ^j h_{t−j,j} φ(s_{t−j}).

    With Dutch traces it is true online TD(λ) (Sutton and Barto, section 12.5).
    """
    step = steps.offsets[e] + t
    last, row = step + 1 == steps.offsets[e + 1], _at(steps.rows, step + e)
    value, later, share = _value(w, phi, row), zero(w), zero(w) + 1.0
    if not (last and steps.terminated[e]):
        later = _value(w, phi, _at(steps.rows, step + e + 1))
    delta = _at(steps.rewards, step) + method.gamma * later - value
    if beyond(delta, RUNAWAY):
        return False
    if traces.dutch:
        for place in _span(phi, row):
            i, x = _entry(phi, place)
            share -= _step_size(pace, visits, factor, i) * load(traces.first, i) * x
        drift = value - load(traces.old_value, 0) if t else zero(w)
        store(traces.old_value, 0, later)
        _add(w, phi, row, -1.0 * drift, pace, visits, factor)
        delta += drift
    n_active = _feed_traces(phi, steps.rows, step + e, t, method, traces, cursor[N_ACTIVE], share)
    lam, mu = load(method.poles, 0), load(method.poles, 1)
    for place in range(n_active - 1, -1, -1):
        i, trace, n_active = _take_trace(traces, place, n_active, t, last, lam, mu)
        store(w, i, load(w, i) + _step_size(pace, visits, factor, i) * delta * trace)
    cursor[N_ACTIVE] = n_active
    return True


@inlined
def _sequential_update(
    w: Floats, phi: Phi, steps: Steps, e: int, t: int, method: Method, pace: Pace, visits: Any,
    factor: float, ahead: Lookahead,
) -> bool:  # fmt: skip
    """w ← w + Diag(α) g_t φ(s_t), with g_t = Σ_k C_tk (k-step error) from the current weights."""
    begin, returns = steps.offsets[e], ahead.returns
    left, rows = steps.offsets[e + 1] - begin - t, steps.rows[begin + e + t :]
    if t == 0:  # the rewards' part of every g_t does not depend on the weights
        lam, mu = load(method.poles, 0), load(method.poles, 1)
        first = second = zero(w)
        for u in range(left - 1, -1, -1):
            first, second = _through_poles(steps.rewards[begin + u], first, second, lam, mu)
            store(returns, u, second)
        _through_taps(method, returns, left)
    own = min(t, method.last_row)
    g = load(returns, t) - load(ahead.h, own * ahead.reach) * _value(w, phi, rows[0])
    for place in range(len(ahead.ks)):
        k = _at(ahead.ks, place)
        if k >= left:
            break
        g += load(ahead.c, own * len(ahead.ks) + place) * _value(w, phi, _at(rows, k))
    if left <= ahead.reach and not steps.terminated[e]:
        tail = method.gamma * load(ahead.h, own * ahead.reach + left - 1)
        g += tail * _value(w, phi, rows[left])
    if beyond(g, RUNAWAY):
        return False
    _add(w, phi, rows[0], g, pace, visits, factor)
    return True


@inlined
def _note_scales(w: Floats, phi: Phi, rows: Ints, visits: Visits) -> None:
    """Track each feature's largest size. When that grows, what its weight has learned shrinks
    in proportion, as in normalised online learning (Ross, Mineiro and Langford)."""
    if phi is not None and visits.automatic:
        for row in rows:
            for place in _span(phi, row):
                i, x = _entry(phi, place)
                own = visits.table[np.uint64(i)]
                if abs(x) > own[SCALE]:
                    store(w, i, (load(w, i) - own[ORIGIN]) * (own[SCALE] / abs(x)) + own[ORIGIN])
                    own[SCALE] = abs(x)


@inlined
def _count_visit(phi: Phi, steps: Steps, e: int, t: int, visits: Visits, slowest: float) -> None:
    """Update the rate of each weight that step t of episode e touches."""
    row, number = _at(steps.rows, steps.offsets[e] + e + t), visits.earlier_episodes + e + 1
    crowding, share = 0.0, 1.0
    if phi is not None and visits.automatic:
        for place in _span(phi, row):
            i, x = _entry(phi, place)
            crowding += abs(x) / visits.table[np.uint64(i), SCALE]
        share = visits.overlap[e] if len(_span(phi, row)) > 1 else 1.0
    for place in _span(phi, row):
        i, x = _entry(phi, place)
        own = visits.table[np.uint64(i)]
        if not visits.automatic:
            own[TOTAL] += 1
            rate = (1 + visits.delay) / (own[TOTAL] + visits.delay)
            own[RATE] = rate if visits.power == 1 else rate**visits.power
            continue
        recent = own[RECENT] * (own[SEEN_IN] == number)
        if visits.fading:
            recent *= np.exp(max(visits.fading * abs(t - own[SEEN_AT]), -50.0))
        # With features, a row sum of |ΦᵀΦ| bounds how far the visits push the weight.
        recent += 1.0 if phi is None else own[SCALE] * abs(x) * crowding
        total = own[TOTAL] + share * x * x
        own[RECENT], own[TOTAL], own[SEEN_IN], own[SEEN_AT] = recent, total, number, t
        if phi is not None:  # a feature that happens to be small here must not get a huge step
            recent = max(recent, own[SCALE] ** 2 * crowding)
        gain = max(visits.gains[e], visits.growth * (t + 1))
        own[RATE] = 1 / max(gain * recent, slowest * total, 1e-300)


@inlined
def _score(w: Floats, phi: Phi, e: int, visits: Visits | None, scoring: Scoring) -> None:
    total = zero(w)
    for place in range(len(scoring.rows)):
        error = _value(w, phi, scoring.rows[place]) - scoring.truth[place]
        total += scoring.shares[place] * (error * error)
    store(scoring.mse, e, total)
    if (e + 1) % scoring.run_length == 0:
        for i in range(len(w)):
            store(w, i, load(scoring.initial, i))
        if visits is not None:
            for i in range(visits.table.size):
                visits.table.flat[i] = scoring.first_visits.flat[i]


@inlined
def _give_up(w: Floats, summed: Summed | None, traces: Traces | None, cursor: Ints) -> None:
    for i in range(len(w)):
        store(w, i, zero(w) + np.nan)
        if summed is not None:
            store(summed.change, i, zero(w))
        if traces is not None:
            store(traces.first, i, zero(w))
            store(traces.second, i, zero(w))
            traces.expires[i] = -1
    cursor[N_ACTIVE] = 0


@kernel
def learn(
    w: Floats, phi: Phi, steps: Steps, method: Method, pace: Pace, visits: Visits | None,
    summed: Summed | None, traces: Traces | None, ahead: Lookahead | None,
    scoring: Scoring | None, cursor: Ints, budget: int,
) -> None:  # fmt: skip
    """Go on from `cursor` until about `budget` operations are spent, with the one timing given."""
    e, t, stable, cost = cursor[EPISODE], cursor[TIME], True, 1
    if phi is not None:
        cost += len(phi.values) // len(phi.starts)
    while e < len(steps.terminated) and budget > 0:
        base, length = steps.offsets[e] + e, steps.offsets[e + 1] - steps.offsets[e]
        end = base + length + (not steps.terminated[e])  # a terminal observation is never read
        factor = pace.factors[e % len(pace.factors)] if len(pace.factors) > 1 else pace.factors[0]
        if summed is not None:
            if visits is not None:
                _note_scales(w, phi, steps.rows[base:end], visits)
                for u in range(length):
                    _count_visit(phi, steps, e, u, visits, factor)
            stable = _episode_update(w, phi, steps, e, method, pace, visits, factor, summed, cost)
            t, budget = length, budget - length * (cost + len(method.delays))
        if traces is not None:
            while t < length and budget > 0 and stable:
                if visits is not None:
                    _note_scales(w, phi, steps.rows[base + t : min(base + t + 2, end)], visits)
                    _count_visit(phi, steps, e, t, visits, factor)
                stable = _online_update(
                    w, phi, steps, e, t, method, pace, visits, factor, traces, cursor
                )
                t, budget = t + 1, budget - cursor[N_ACTIVE] - cost * len(method.delays)
        if ahead is not None:
            while t < length and budget > 0 and stable:
                if visits is not None:
                    _note_scales(w, phi, steps.rows[base : base if t else end], visits)
                    _count_visit(phi, steps, e, t, visits, factor)
                stable = _sequential_update(
                    w, phi, steps, e, t, method, pace, visits, factor, ahead
                )
                t, budget = t + 1, budget - cost * (1 + min(len(ahead.ks), length - t))
        if scoring is not None:
            if not stable:  # in a sweep, divergence is a result, and the next run goes on
                _give_up(w, summed, traces, cursor)
                t, stable = length, True
            if t == length:
                _score(w, phi, e, visits, scoring)
                budget -= cost * len(scoring.rows)
        if t < length or not stable:
            break
        e, t = e + 1, 0
    cursor[EPISODE], cursor[TIME], cursor[DIVERGED] = e, t, not stable


@kernel
def sum_equations(
    columns: Floats, phi: Phi, steps: Steps, method: Method, traces: Traces, b: Floats,
    squares: Floats, scratch: Floats, touched: Ints, cursor: Ints, budget: int,
) -> None:  # fmt: skip
    """LSTD: A += z_t (φ_t − γφ_{t+1})ᵀ and b += z_t r_t, with the traces z of the online update.

    `columns` is Aᵀ and `scratch` is (2, n) zeros. It resumes from `cursor` as `learn` does.
    """
    e, t, n_active, z, change = (
        cursor[EPISODE],
        cursor[TIME],
        cursor[N_ACTIVE],
        scratch[0],
        scratch[1],
    )
    while e < len(steps.terminated) and budget > 0:
        step = steps.offsets[e] + t
        if step == steps.offsets[e + 1]:
            e, t = e + 1, 0
            continue
        last = step + 1 == steps.offsets[e + 1]
        n_active = n = _feed_traces(phi, steps.rows, step + e, t, method, traces, n_active, 1.0)
        for place in range(n - 1, -1, -1):
            i, trace, n_active = _take_trace(
                traces, place, n_active, t, last, method.poles[0], method.poles[1]
            )
            touched[place] = i
            store(z, i, trace)
            store(b, i, load(b, i) + trace * steps.rewards[step])
        rows = steps.rows[step + e : step + e + 2 - (last and steps.terminated[e])]
        for later in range(len(rows)):
            for place in _span(phi, rows[later]):
                j, x = _entry(phi, place)
                change[j] += -method.gamma * x if later else x
                squares[j] += 0.0 if later else x * x
        for row in rows:
            for place in _span(phi, row):
                j = _entry(phi, place)[0]
                column, x, change[j] = columns[j], change[j], 0.0
                if x != 0 and 8 * n > len(z):  # a whole column is quicker than picking entries
                    for i in range(len(z)):
                        store(column, i, load(column, i) + x * load(z, i))
                elif x != 0:
                    for i in touched[:n]:
                        store(column, i, load(column, i) + x * load(z, i))
                budget -= n
        for i in touched[:n]:
            store(z, i, 0.0)
        t, budget = t + 1, budget - len(method.delays)
    cursor[EPISODE], cursor[TIME], cursor[N_ACTIVE] = e, t, n_active


@inlined
def _rollout_step(
    x: Floats, values: Any, later: Any, terminated: Bools, ends: Bools, i: int, gamma: float,
    poles: tuple[float, float], first: float, second: float,
) -> tuple[float, float]:  # fmt: skip
    """Filter x itself, or the TD error if values are given."""
    delta, go_on = load(x, i), not _at(ends, i)
    if values is not None:
        bootstrap = gamma * load(later, i)
        delta += (0.0 if _at(terminated, i) else bootstrap) - load(values, i)
    return _through_poles(delta, first, second, poles[0] * go_on, poles[1] * go_on)


@inlined
def _base(values: Floats | None, i: int) -> Any:
    if values is None:
        return 0.0
    return load(values, i)


@kernel
def filter_rollout(
    x: Floats, values: Floats | None, later: Floats | None, terminated: Bools, ends: Bools,
    method: Method, firsts: Floats, seconds: Floats, out: Floats, low: int, high: int,
) -> None:  # fmt: skip
    """g_t, plus the values if given, for flattened arrays of the shape of `out`, (T, n).

    It does the columns from `low` to `high`, for which `firsts` and `seconds` begin as zeros. NaN
    or infinity in any input ends up in `seconds`.
    """
    (length, n), poles, gamma = out.shape, (method.poles[0], method.poles[1]), method.gamma
    first, second, early = 0.0, 0.0, 1.0 * method.plain  # the values go in after any taps
    for t in range(length - 1 if n == 1 else -1, -1, -1):  # one column keeps its sums in registers
        first, second = _rollout_step(
            x, values, later, terminated, ends, t, gamma, poles, first, second
        )
        out[np.uint64(t), 0], seconds[0] = second + early * _base(values, t), second
    for t in range(length - 1 if n > 1 else -1, -1, -1):
        row = out[t, low:]
        for j in range(high - low):
            i, first, second = t * n + low + j, load(firsts, j), load(seconds, j)
            first, second = _rollout_step(
                x, values, later, terminated, ends, i, gamma, poles, first, second
            )
            store(firsts, j, first)
            store(seconds, j, second)
            store(row, j, second + early * _base(values, i))
    for j in range(low, low if method.plain else high):
        begin = 0
        for t in range(length):
            if ends[t * n + j] or t == length - 1:
                _through_taps(method, out[begin : t + 1, j], t + 1 - begin)
                for u in range(begin, t + 1):
                    out[u, j] += _base(values, u * n + j)
                begin = t + 1

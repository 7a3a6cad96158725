"""Compiled sampling: alias tables, and a counter-based random stream for each episode."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from td_envs import checks
from td_envs.checks import Bools, Floats, Ints, Seed
from td_envs.compiled import THREADS, inlined, kernel, thread_map
from td_envs.episodes import Episodes
from td_envs.model import graph

if TYPE_CHECKING:
    from td_envs.model.chain import Chain

MAX_SAMPLE_STEPS = 500_000_000
"""Steps in one sample, at 16 bytes each."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_INTERLEAVED = 8
_ROUNDS_PER_CALL = 500_000


class AliasTable(NamedTuple):
    """Walker's alias method: one slot per move. The row after the last state holds the starts."""

    row_starts: Ints
    keep: Floats
    """The chance of taking a slot's own move instead of its alias."""
    alias: Ints
    target: Ints
    reward: Floats
    noise: Floats
    """Empty if no reward is noisy."""
    absorbing: Bools


def require_known_moves(chain: Chain, origins: ArrayLike) -> None:
    """Refuse to sample where a walk from `origins` could meet a state without moves."""
    if chain.unknown.any():
        reached = graph.reachable(chain.moves(), np.isin(np.arange(chain.n_states), origins))
        if len(unknown := np.flatnonzero(chain.unknown & reached)):
            states = chain.names.describe(unknown)
            raise ValueError(f"cannot sample this chain: no step out of states {states} is known")


def alias_table(chain: Chain) -> AliasTable:
    """Prepare `chain` for sampling."""
    edges, starts = chain.edges, np.flatnonzero(chain.start)
    require_known_moves(chain, starts)
    keep = np.concatenate([edges.probability, chain.start[starts]])
    row_starts = np.append(chain.row_starts, len(keep))
    alias = np.arange(len(keep))
    _pair_slots(row_starts, keep, alias, np.empty(np.diff(row_starts).max(), dtype=np.int64))
    target = np.concatenate([edges.target, starts])
    reward = np.pad(edges.reward, (0, len(starts)))
    noise = np.pad(edges.noise, (0, len(starts))) if edges.noise.any() else np.empty(0)
    return AliasTable(row_starts, keep, alias, target, reward, noise, chain.absorbing.copy())


@kernel
def _pair_slots(row_starts: Ints, keep: Floats, alias: Ints, stacks: Ints) -> None:
    """Vose's construction. Underfull slots stack up from the bottom, full ones from the top."""
    for row in range(len(row_starts) - 1):
        size = row_starts[row + 1] - row_starts[row]
        n_under, first_full = 0, size
        for slot in range(row_starts[row], row_starts[row + 1]):
            keep[slot] *= size
            if keep[slot] < 1:
                stacks[n_under] = slot
                n_under += 1
            else:
                first_full -= 1
                stacks[first_full] = slot
        while n_under > 0 and first_full < size:
            under, full = stacks[n_under - 1], stacks[first_full]
            alias[under] = full
            keep[full] -= 1 - keep[under]
            if keep[full] < 1:
                stacks[n_under - 1] = full
                first_full += 1
            else:
                n_under -= 1


@inlined
def _random_bits(key: np.uint64, counter: int) -> np.uint64:
    """Output number `counter` of the SplitMix64 generator seeded with `key`."""
    z = key + np.uint64(counter) * _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def _uniform(key: np.uint64, counter: int) -> float:
    return float(np.int64(_random_bits(key, counter) >> np.uint64(11))) * 2.0**-53


@inlined
def _draw_move(table: AliasTable, state: int, key: np.uint64, counter: int) -> np.uint64:
    """Draw a move out of `state`. Unsigned indexes spare Numba's test for negative ones."""
    first = table.row_starts[np.uint64(state)]
    position = _uniform(key, counter) * (table.row_starts[np.uint64(state + 1)] - first)
    slot = np.uint64(first + int(position))
    alias = np.uint64(table.alias[slot])
    return slot if position - int(position) < table.keep[slot] else alias


@inlined
def _draw_start(table: AliasTable, key: np.uint64, counter: int) -> int:
    """Draw a first state."""
    return int(table.target[_draw_move(table, len(table.absorbing), key, counter)])


@inlined
def _draw_reward(table: AliasTable, move: np.uint64, key: np.uint64, counter: int) -> float:
    """Draw the reward of `move`, with Box and Muller's transform for its noise."""
    reward: float = table.reward[move]
    if len(table.noise) and table.noise[move] != 0:
        noise_key = _random_bits(~key, counter)
        radius = np.sqrt(-2 * np.log(1 - _uniform(noise_key, 1)))
        reward += table.noise[move] * radius * np.cos(2 * np.pi * _uniform(noise_key, 2))
    return reward


def skip_ahead(keys: NDArray[np.uint64], counter: int) -> NDArray[np.uint64]:
    """The keys whose streams begin where those of `keys` stand at `counter`."""
    return keys + np.full_like(keys, counter) * _GOLDEN


@kernel
def restart_copies(
    table: AliasTable,
    keys: NDArray[np.uint64],
    counter: int,
    mask: Bools,
    states: Ints,
    times: Ints,
) -> None:
    """Begin a new episode in the marked copies of a vector environment."""
    for i in range(len(states)):
        if mask[i]:
            states[i], times[i] = _draw_start(table, keys[i], counter), 0


@kernel
def step_copies(
    table: AliasTable,
    keys: NDArray[np.uint64],
    counter: int,
    limit: int,
    states: Ints,
    times: Ints,
    rewards: Floats,
    terminated: Bools,
    truncated: Bools,
) -> None:
    """Step every copy. One that has ended, marked by the time −1, restarts instead."""
    start_row = len(table.absorbing)
    for i in range(len(states)):
        time, state = times[i] + 1, states[i]
        move = _draw_move(table, state if time else start_row, keys[i], counter)
        states[i] = state = table.target[move]
        rewards[i] = _draw_reward(table, move, keys[i], counter)
        terminated[i] = absorbed = table.absorbing[np.uint64(state)]
        truncated[i] = time == limit
        times[i] = -1 if absorbed | (time == limit) else time


@kernel
def _walk(
    table: AliasTable,
    key: np.uint64,
    limit: int,
    lanes: NDArray[Any],
    queue: Ints,
    lengths: Ints,
    offsets: Ints | None,
    observations: Ints,
    rewards: Floats,
) -> int:
    """Walk episodes `queue[0]` to `queue[1]` for a bounded time; return the steps taken.

    Without `offsets` it only measures their lengths. Several episodes advance in turn, so that
    the processor overlaps their memory reads. `lanes` and `queue` let the next call resume.
    """
    taken, busy = 0, queue[2]
    for _ in range(_ROUNDS_PER_CALL):
        while busy < len(lanes) and queue[0] < queue[1]:
            lane, episode = lanes[busy], queue[0]
            lane.episode, lane.time, lane.key = episode, 0, _random_bits(key, episode)
            lane.state = _draw_start(table, lane.key, 0)
            if offsets is not None:
                lane.offset = offsets[episode]
                observations[lane.offset + episode] = lane.state
            busy += 1
            queue[0] += 1
        if busy == 0:
            break
        taken += busy
        for place in range(busy - 1, -1, -1):
            lane = lanes[np.uint64(place)]
            time = lane.time + 1
            move = _draw_move(table, lane.state, lane.key, time)
            state = table.target[move]
            lane.state, lane.time = state, time
            if offsets is not None:
                rewards[np.uint64(lane.offset + time - 1)] = _draw_reward(
                    table, move, lane.key, time
                )
                observations[np.uint64(lane.offset + lane.episode + time)] = state
            if table.absorbing[np.uint64(state)] or time == limit:
                lengths[lane.episode] = time
                busy -= 1
                lanes[place] = lanes[busy]
    queue[2] = busy
    return taken


_LANE = np.dtype(
    [(name, "i8") for name in ("episode", "state", "time", "offset")] + [("key", "u8")]
)


def sample(chain: Chain, n_episodes: int, seed: Seed, max_steps: int | None) -> Episodes:
    """Measure the episodes, then walk them again into arrays of the right size."""
    n_episodes = checks.count("n_episodes", n_episodes, 0, MAX_SAMPLE_STEPS)
    limit = -1 if max_steps is None else checks.count("max_steps", max_steps, 1, 2**62)
    if max_steps is None and len(stuck := np.flatnonzero(chain.trapped & chain.live)):
        raise ValueError(
            f"episodes may never end, because states {chain.names.describe(stuck)} never absorb; "
            "pass max_steps to truncate them"
        )
    table, key = (
        chain.alias_table,
        np.uint64(np.random.default_rng(seed).bit_generator.random_raw()),
    )
    lengths = np.empty(n_episodes, dtype=np.int64)

    def walk_all(n_jobs: int, offsets: Ints | None, observations: Ints, rewards: Floats) -> None:
        def resume(job: tuple[NDArray[Any], Ints]) -> int:
            return _walk(table, key, limit, *job, lengths, offsets, observations, rewards)

        cuts = [n_episodes * job // n_jobs for job in range(n_jobs + 1)]
        # The padding keeps two threads' lanes and queues on different cache lines.
        jobs = [
            (np.empty(_INTERLEAVED + 4, _LANE)[2:-2], np.array([*cuts[job : job + 2]] + [0] * 16))
            for job in range(n_jobs)
        ]
        total = 0
        while jobs:
            total += sum(thread_map(resume, jobs))
            if total > MAX_SAMPLE_STEPS:
                raise ValueError(
                    f"these episodes take more than {MAX_SAMPLE_STEPS:,} steps, the limit for one "
                    "sample; ask for fewer, or pass a smaller max_steps"
                )
            jobs = [(lanes, queue) for lanes, queue in jobs if queue[2] or queue[0] < queue[1]]

    walk_all(min(THREADS, 1 + n_episodes // 1_000), None, lengths[:0], np.empty(0))
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    n_steps = int(offsets[-1])
    observations, rewards = np.empty(n_steps + n_episodes, dtype=np.int64), np.empty(n_steps)
    walk_all(min(THREADS, 1 + n_steps // 50_000), offsets, observations, rewards)
    terminated = chain.absorbing[observations[offsets[1:] + np.arange(n_episodes)]]
    space = spaces.Discrete(chain.n_states)
    return Episodes.adopt(observations, rewards, offsets, terminated, None, space, chain.labels)

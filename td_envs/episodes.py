"""Episodes: what samplers, environments and logs produce, and what every agent consumes."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, overload

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from td_envs import checks
from td_envs.checks import Bools, Floats, Ints, frozen
from td_envs.states import Labels, as_labels


@dataclass(frozen=True, eq=False, init=False)
class Episode:
    """T + 1 observations and the T rewards between them.

    `terminated` is False for an episode that was cut off: agents then bootstrap from its last
    observation. Observations are state numbers, labels, tuples of integers, or vectors.

    >>> Episode(["ad", "site", "buy"], [0, 1])
    Episode(observations=array(['ad', 'site', 'buy'], dtype='<U4'), rewards=array([0., 1.]), \
terminated=True)
    """

    observations: NDArray[Any]
    rewards: Floats
    terminated: bool
    actions: NDArray[Any] | None = field(repr=False)
    _: KW_ONLY
    space: spaces.Space[Any] | None = field(repr=False)
    labels: Labels | None = field(repr=False)

    def __init__(
        self,
        observations: ArrayLike,
        rewards: ArrayLike,
        terminated: bool = True,
        actions: ArrayLike | None = None,
    ) -> None:
        seen, paid = _observation_array(observations), checks.finite("rewards", rewards).copy()
        if paid.ndim != 1 or len(seen) != len(paid) + 1:
            raise ValueError(
                "an episode of T steps has T rewards and T + 1 observations, the final one "
                f"included; got {len(seen)} observations and rewards of shape {paid.shape}"
            )
        taken = None if actions is None else frozen(np.array(actions, ndmin=1))
        if taken is not None and len(taken) != len(paid):
            raise ValueError(f"there are {len(taken)} actions for {len(paid)} steps")
        if not isinstance(terminated, int | np.bool_ | np.integer):
            raise TypeError(f"terminated must be one True or False, not {terminated!r}")
        vars(self).update(
            observations=frozen(seen),
            rewards=frozen(paid),
            terminated=bool(terminated),
            actions=taken,
            space=None,
            labels=None,
        )

    def __len__(self) -> int:
        return len(self.rewards)


class Episodes(Sequence[Episode]):
    """An immutable sequence of episodes, held in flat arrays.

    Episode e owns `rewards[offsets[e]:offsets[e + 1]]`, the same range of `actions`, and
    `observations[offsets[e] + e:offsets[e + 1] + e + 1]`. With `labels`, the observations are
    positions in it; observations that are strings become labels.

    >>> episodes = Episodes([Episode(["a", "b"], [1.0]), Episode(["b", "a", "b"], [2.0, 3.0])])
    >>> episodes.observations, episodes.labels, episodes.returns()
    (array([0, 1, 1, 0, 1]), ('a', 'b'), array([1., 5.]))
    """

    observations: NDArray[Any]
    rewards: Floats
    offsets: Ints
    terminated: Bools
    actions: NDArray[Any] | None
    space: spaces.Space[Any] | None
    labels: Labels | None

    def __init__(
        self,
        episodes: Iterable[Episode] = (),
        *,
        space: spaces.Space[Any] | None = None,
        labels: Iterable[object] | None = None,
    ) -> None:
        items: list[Any] = [episodes] if isinstance(episodes, Episodes) else list(episodes)
        for place, item in enumerate(items):
            if not (isinstance(item, Episode) or item is episodes):
                raise TypeError(f"episode {place} is a {type(item).__name__}, not an Episode")
        vars(self).update(vars(_join(items, space, as_labels(labels))))

    @staticmethod
    def concatenate(batches: Iterable[Episodes]) -> Episodes:
        """Join batches end to end, matching labelled states by label. `a + b` joins two."""
        items = list(batches)
        for place, item in enumerate(items):
            if not isinstance(item, Episodes):
                raise TypeError(f"batch {place} is a {type(item).__name__}, not Episodes")
        return _join(items, None, None)

    @staticmethod
    def from_arrays(
        observations: ArrayLike,
        rewards: ArrayLike,
        lengths: ArrayLike,
        terminated: ArrayLike,
        *,
        actions: ArrayLike | None = None,
        space: spaces.Space[Any] | None = None,
        labels: Iterable[object] | None = None,
    ) -> Episodes:
        """Check and copy flat arrays. `lengths` holds the number of steps of each episode."""
        given, ends = checks.finite("lengths", lengths), np.array(terminated, dtype=np.bool_)
        steps = given.clip(0, 2**40).astype(np.int64)
        if steps.ndim != 1 or ends.shape != steps.shape or (steps != given).any():
            raise ValueError("each episode needs one whole number of steps and one terminated flag")
        offsets = np.concatenate([[0], np.cumsum(steps)])
        paid = checks.finite("rewards", rewards, (int(offsets[-1]),)).copy()
        seen, names = _observation_array(observations), as_labels(labels)
        if len(seen) != len(paid) + len(steps):
            raise ValueError(
                f"{len(steps)} episodes with {len(paid)} steps need {len(paid) + len(steps)} "
                f"observations, not {len(seen)}"
            )
        taken = None if actions is None else np.array(actions, ndmin=1)
        if taken is not None and len(taken) != len(paid):
            raise ValueError(f"there are {len(taken)} actions for {len(paid)} steps")
        if seen.dtype.kind == "U":
            seen, names = _number_labels(seen, names)
        if names:
            space = spaces.Discrete(len(names))
        if len(seen) == 0:
            seen = _no_observations(space)
        _check_membership(seen, offsets, space)
        return Episodes.adopt(seen, paid, offsets, ends, taken, space, names or None)

    @staticmethod
    def adopt(
        observations: NDArray[Any],
        rewards: Floats,
        offsets: Ints,
        terminated: Bools,
        actions: NDArray[Any] | None,
        space: spaces.Space[Any] | None,
        labels: Labels | None,
    ) -> Episodes:
        """For samplers: wrap contiguous arrays that are known to be valid, without a copy."""
        episodes = object.__new__(Episodes)
        vars(episodes).update(
            observations=frozen(observations),
            rewards=frozen(rewards),
            offsets=frozen(offsets),
            terminated=frozen(terminated),
            actions=None if actions is None else frozen(actions),
            space=space,
            labels=labels,
        )
        return episodes

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Episodes are immutable: {name} cannot be set")

    def __reduce__(self) -> tuple[Any, ...]:
        return Episodes.adopt, tuple(vars(self).values())

    def __len__(self) -> int:
        return len(self.terminated)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | Ints | Bools | list[int]) -> Episodes: ...
    def __getitem__(self, index: int | slice | Ints | Bools | list[int]) -> Episode | Episodes:
        if isinstance(index, slice) and index.step in (None, 1):
            first, stop, _ = index.indices(len(self))
            stop = max(first, stop)
            begin, end = self.offsets[first], self.offsets[stop]
            offsets = self.offsets[first : stop + 1] - begin
            return self._part(slice(begin + first, end + stop), slice(begin, end), offsets, index)
        if isinstance(index, slice | list | np.ndarray):
            chosen = np.arange(len(self))[index]
            begins, lengths = self.offsets[chosen], self.lengths[chosen]
            offsets = np.concatenate([[0], np.cumsum(lengths)])
            places = _ranges(begins + chosen, lengths + 1)
            return self._part(places, _ranges(begins, lengths), offsets, chosen)
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no episode {index} among {len(self)}")
        index %= len(self)
        begin, end = self.offsets[index : index + 2].tolist()
        episode = object.__new__(Episode)
        vars(episode).update(
            observations=self.observations[begin + index : end + index + 1],
            rewards=self.rewards[begin:end],
            terminated=bool(self.terminated[index]),
            actions=None if self.actions is None else self.actions[begin:end],
            space=self.space,
            labels=self.labels,
        )
        return episode

    def _part(
        self, places: slice | Ints, steps: slice | Ints, offsets: Ints, chosen: slice | Ints
    ) -> Episodes:
        actions = None if self.actions is None else self.actions[steps]
        arrays = self.observations[places], self.rewards[steps], offsets, self.terminated[chosen]
        return Episodes.adopt(*arrays, actions, self.space, self.labels)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.__getitem__, range(len(self)))

    def __add__(self, other: Episodes) -> Episodes:
        return Episodes.concatenate([self, other])

    def __repr__(self) -> str:
        cut = len(self) - np.count_nonzero(self.terminated)
        return f"<Episodes: {len(self):,} episodes, {self.n_steps:,} steps, {cut:,} truncated>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the episodes to a file. A failed write leaves an earlier file whole."""
        from td_envs.files.stored import save_episodes

        save_episodes(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Episodes:
        """Read episodes that `save` wrote. For a log, see `read_episodes`."""
        from td_envs.files.stored import load_episodes

        return load_episodes(path)

    @property
    def n_steps(self) -> int:
        """The number of steps in all episodes together."""
        return len(self.rewards)

    @property
    def lengths(self) -> Ints:
        """The number of steps of each episode."""
        return np.diff(self.offsets)

    @property
    def first_places(self) -> Ints:
        """Where in `observations` each episode begins."""
        return self.offsets[:-1] + np.arange(len(self))

    @property
    def last_places(self) -> Ints:
        """Where in `observations` each episode ends."""
        return self.offsets[1:] + np.arange(len(self))

    def steps(self) -> tuple[Ints, Bools]:
        """For each step, the place of the observation it leaves and whether it terminates."""
        places = _ranges(self.first_places, self.lengths)
        ends = np.zeros(len(self.observations), dtype=np.bool_)
        ends[self.last_places] = self.terminated
        return places, ends[places + 1]

    def returns(self, gamma: float = 1.0) -> Floats:
        """The discounted sum of each episode's rewards, as far as it was recorded."""
        owner = np.repeat(np.arange(len(self)), self.lengths)
        rewards = self.rewards
        if checks.discount(gamma) < 1:
            rewards = rewards * gamma ** (np.arange(self.n_steps) - self.offsets[owner])
        return np.bincount(owner, rewards, len(self)).astype(np.float64)


def _ranges(begins: Ints, lengths: Ints) -> Ints:
    shifts = begins - (np.cumsum(lengths) - lengths)
    return np.asarray(np.repeat(shifts, lengths) + np.arange(lengths.sum()))


def _observation_array(observations: ArrayLike) -> NDArray[Any]:
    """Copy observations as int64, float64 or strings."""
    try:
        array = np.array(observations, order="C")
    except ValueError:
        raise ValueError("the observations do not all have the same shape") from None
    if array.ndim == 0:
        raise ValueError(f"observations must be a sequence, not {observations!r}")
    if array.dtype.kind in "biu":
        return array.astype(np.int64, copy=False)
    if array.ndim == 1 and array.dtype.kind in "OUT" and all(isinstance(o, str) for o in array):
        return np.array(array.tolist(), dtype=np.str_)
    return checks.finite("observations", array)


def _number_labels(names: NDArray[Any], labels: Labels | None) -> tuple[Ints, Labels]:
    seen = names.tolist()
    labels = tuple(dict.fromkeys(seen)) if labels is None else labels
    numbers = {label: number for number, label in enumerate(labels)}
    try:
        return np.array([numbers[name] for name in seen], dtype=np.int64), labels
    except KeyError as error:
        raise ValueError(f"unknown state {error.args[0]!r}: it is not among the labels") from None


def _no_observations(space: spaces.Space[Any] | None) -> NDArray[Any]:
    if (ranges := discrete_ranges(space)) is not None:
        return np.empty((0, *ranges[0].shape), dtype=np.int64)
    return np.empty(0, dtype=np.int64) if space is None else np.empty((0, *(space.shape or ())))


def _join(
    items: Sequence[Episode] | Sequence[Episodes],
    space: spaces.Space[Any] | None,
    labels: Labels | None,
) -> Episodes:
    parts = [item for item in items if len(item.observations)] or list(items[:1])
    if not parts:
        return Episodes.from_arrays([], [], [], [], space=space, labels=labels)
    observations, labels = _join_observations(parts, labels)
    shared = parts[0].space
    if space is None and all(part.space is shared or part.space == shared for part in parts):
        space = shared
    batches = [part for part in parts if isinstance(part, Episodes)]
    actions = [part.actions for part in parts if part.actions is not None]
    return Episodes.from_arrays(
        observations,
        np.concatenate([part.rewards for part in parts]),
        np.concatenate([b.lengths for b in batches]) if batches else [len(e) for e in parts],
        np.concatenate([b.terminated for b in batches])
        if batches
        else [bool(e.terminated) for e in parts],
        actions=_join_actions(actions) if len(actions) == len(parts) else None,
        space=space,
        labels=labels,
    )


def _join_actions(actions: list[NDArray[Any]]) -> NDArray[Any]:
    # An episode without steps has no say in the actions' type and shape.
    return np.concatenate([taken for taken in actions if len(taken)] or actions[:1])


def _join_observations(
    parts: Sequence[Episode | Episodes], labels: Labels | None
) -> tuple[NDArray[Any], Labels | None]:
    seen = [part.observations for part in parts]
    kinds = [
        (bool(part.labels) or part.observations.dtype.kind == "U", part.observations.shape[1:])
        for part in parts
    ]
    for place, kind in enumerate(kinds):
        if kind != kinds[0]:
            a, b = (_first_observation(parts[i]) for i in (0, place))
            raise ValueError(
                f"items 0 and {place} have different kinds of observation: {a!r} and {b!r}"
            )
    shared = parts[0].labels
    if all(part.labels is shared for part in parts) and (not shared or labels in (None, shared)):
        return np.concatenate(seen), labels or shared
    # Numbered differently, so match them by label. Unknown ones go past the given labels.
    numbers = {label: number for number, label in enumerate(labels or ())}
    renumbered: dict[int, Ints] = {}

    def number(names: Iterable[str]) -> Ints:
        return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)

    for place, part in enumerate(parts):
        if part.labels and id(part.labels) not in renumbered:
            renumbered[id(part.labels)] = number(part.labels)
        own = seen[place]
        seen[place] = renumbered[id(part.labels)][own] if part.labels else number(own.tolist())
    joined, names = np.concatenate(seen), tuple(numbers)
    if labels is not None and joined.max(initial=-1) >= len(labels):
        raise ValueError(f"unknown state {names[joined.max()]!r}: it is not among the labels")
    return joined, labels or names


def _first_observation(part: Episode | Episodes) -> object:
    return part.labels[part.observations[0]] if part.labels else part.observations[0].tolist()


def discrete_ranges(space: spaces.Space[Any] | None) -> tuple[Ints, Ints] | None:
    """The first value and the size of each coordinate of a finite space; None for other spaces."""
    if isinstance(space, spaces.Discrete):
        return np.array(space.start, dtype=np.int64), np.array(space.n, dtype=np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.astype(np.int64), space.nvec.astype(np.int64)
    if isinstance(space, spaces.Tuple):
        parts = [part for part in space.spaces if isinstance(part, spaces.Discrete)]
        if len(parts) == len(space):
            return np.array([p.start for p in parts]), np.array([p.n for p in parts])
    return None


def _check_membership(seen: NDArray[Any], offsets: Ints, space: spaces.Space[Any] | None) -> None:
    ranges = discrete_ranges(space)
    if ranges is None:
        if space is not None and space.shape not in (None, seen.shape[1:]):
            raise ValueError(f"observations of shape {seen.shape[1:]} do not belong to {space}")
        return
    first, size = ranges
    if seen.dtype.kind != "i" or seen.shape[1:] != first.shape:
        raise ValueError(f"observations such as {seen[0].tolist()} do not belong to {space}")
    outside = (seen < first) | (seen >= first + size)
    if outside.any():
        place = np.argwhere(outside)[0, 0]
        episode = np.searchsorted(offsets + np.arange(len(offsets)), place, side="right") - 1
        raise ValueError(
            f"episode {episode} has the unknown state {seen[place].tolist()}, outside {space}"
        )

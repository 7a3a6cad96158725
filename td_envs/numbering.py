"""Give discrete observations the row numbers of a table, across any number of batches."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from td_envs.checks import Ints, frozen
from td_envs.episodes import Episode, Episodes, discrete_ranges
from td_envs.states import MAX_STATES, Labels


def is_discrete(episodes: Episodes) -> bool:
    """Whether the observations name states, as opposed to being vectors of features."""
    if episodes.space is not None:
        return discrete_ranges(episodes.space) is not None
    return episodes.observations.ndim == 1 and episodes.observations.dtype.kind == "i"


@dataclass(frozen=True)
class Numbering:
    """The rows of a table that grows with the episodes.

    State numbers keep their order, counted from the first value of their space. Tuples run in
    row-major order. Labels are matched by name, and new ones are added at the end.
    """

    n_states: int = 0
    labels: Labels | None = None
    first: tuple[int, ...] = (0,)
    sizes: tuple[int, ...] | None = None
    """The size of each coordinate, where observations are tuples."""

    def extended(self, episodes: Episodes) -> tuple["Numbering", Ints]:
        """A numbering that also covers `episodes`, and the row of each of their observations."""
        seen, labels = episodes.observations, episodes.labels
        if not is_discrete(episodes):
            raise ValueError(
                f"a table needs discrete states, not observations such as {seen[0].tolist()}. "
                "For tuples of integers, give Episodes their space"
            )
        if self.n_states and (labels is None) != (self.labels is None):
            return self._matched_as_text(episodes)
        if labels is not None:
            if labels is self.labels or not self.n_states:
                return (self if self.n_states else Numbering(len(labels), labels)), seen
            known = self._label_rows
            added = tuple(label for label in labels if label not in known)
            grown = Numbering(self.n_states + len(added), (*known, *added)) if added else self
            if added:  # copying the lookup is many times quicker than rebuilding it
                vars(grown)["_label_rows"] = known | {
                    x: row for row, x in enumerate(added, len(known))
                }
            return grown, frozen(grown.rows(labels)[seen])
        space = episodes.space
        if space is None:
            grown = Numbering(int(seen.max(initial=0)) + 1 - self.first[0], None, self.first)
        elif isinstance(space, spaces.Discrete):
            grown = Numbering(int(space.n), None, (int(space.start),))
        else:
            first, sizes = (tuple(part.ravel().tolist()) for part in discrete_ranges(space) or ())
            grown = Numbering(math.prod(sizes), None, first, sizes)
        if self.n_states and (grown.first, grown.sizes) != (self.first, self.sizes):
            raise ValueError(f"observations in {space} do not match those of earlier episodes")
        if grown.n_states > MAX_STATES:
            raise ValueError(
                f"a table of {grown.n_states:,} states is above the limit of {MAX_STATES:,}. "
                "Write large ids as strings, or use features"
            )
        grown = self if self.n_states >= grown.n_states else grown
        if space is not None and grown.first == (0,) and grown.sizes is None:
            return grown, seen  # Episodes have checked them against the space
        return grown, frozen(grown.rows(seen))

    def _matched_as_text(self, episodes: Episodes) -> tuple["Numbering", Ints]:
        """Match numbers to labels such as "1", as when only one of two logs also has a "D"."""
        other, rows = Numbering().extended(episodes)
        if not (self.has_integer_labels or other.has_integer_labels):
            raise ValueError("episodes with and without labels cannot be matched to each other")
        own, theirs = (n.names() or tuple(map(str, range(n.n_states))) for n in (self, other))
        joined = tuple(dict.fromkeys([*own, *theirs]))
        grown = Numbering(len(joined), joined)
        return grown, frozen(grown.rows(theirs)[rows])

    def rows(self, observations: ArrayLike) -> Ints:
        """The row of each observation. States never seen get `n_states` or more."""
        seen: NDArray[Any] = np.asarray(observations)
        if seen.size == 0:
            return np.zeros(0, dtype=np.int64)
        if seen.dtype.kind in "OUT" and (self.labels is not None or not self.n_states):
            rows = [self._label_rows.get(name, self.n_states) for name in seen.ravel().tolist()]
            return np.array(rows, dtype=np.int64)
        width = len(self.first)
        fits = seen.ndim < 2 if self.sizes is None else seen.size % width == 0
        if seen.dtype.kind not in "biu" or not (fits or seen.shape[1:] == (1,)):
            kind = "state numbers" if self.sizes is None else f"tuples of {width} integers"
            raise ValueError(
                f"expected {kind}, not {seen.dtype} observations of shape {seen.shape}"
            )
        places = seen.astype(np.int64).reshape(-1, width) - self.first
        bound = self.sizes or (self.n_states if self.labels else np.inf)
        if (outside := ((places < 0) | (places >= bound)).any(axis=1)).any():
            state = (places[outside.argmax()] + self.first).squeeze().tolist()
            hint = "; give labels as strings" if self.labels else ""
            raise ValueError(f"unknown state {state}{hint}")
        if self.sizes is None:
            return places.ravel()
        return np.asarray(np.ravel_multi_index(tuple(places.T), self.sizes), dtype=np.int64)

    def refuse_ambiguous(self, observations: ArrayLike) -> None:
        """Refuse a user's integer that may mean either a row or a label such as "-1"."""
        if self.has_integer_labels and np.asarray(observations).dtype.kind in "iu":
            for number in np.unique(observations).tolist():
                if self._label_rows.get(str(number)) != number:
                    raise ValueError(
                        f"these states are labels, some of which look like integers, so {number} "
                        f"is ambiguous; give the label as a string, '{number}'"
                    )

    @cached_property
    def has_integer_labels(self) -> bool:
        """Whether some label reads as an integer."""
        return any(label.lstrip("-").isdecimal() for label in self.labels or ())

    def names(self) -> Labels | None:
        """A label for each row, or None where rows and observations are the same numbers."""
        if self.sizes is not None:
            places = np.indices(self.sizes).reshape(len(self.sizes), -1).T + self.first
            return tuple(str(tuple(place)) for place in places.tolist())
        if self.first != (0,):
            return tuple(map(str, range(self.first[0], self.first[0] + self.n_states)))
        return self.labels

    @cached_property
    def _label_rows(self) -> dict[str, int]:
        return {label: row for row, label in enumerate(self.labels or ())}


def as_episodes(episodes: Episode | Iterable[Episode]) -> Episodes:
    """Accept one episode or any iterable of them."""
    if isinstance(episodes, Episodes):
        return episodes
    return Episodes([episodes] if isinstance(episodes, Episode) else episodes)

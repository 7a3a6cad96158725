"""How users name states: an integer is a state's number, and anything else is its label."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from td_envs import checks
from td_envs.checks import Floats

MAX_STATES = 50_000_000
Labels = tuple[str, ...]


def as_labels(labels: Iterable[object] | None) -> Labels | None:
    """Return distinct strings, or None where the states go by their numbers."""
    if labels is None:
        return None
    given = list(labels)
    if all(issubclass(kind, Integral) for kind in set(map(type, given))):
        if given == list(range(len(given))):
            return None
        raise ValueError(
            "labels cannot be integers, because an integer always means a state's number; "
            "write them as strings"
        )
    names = tuple(map(str, given))
    if len(set(names)) < len(names):
        raise ValueError(f"labels must differ, but {Counter(names).most_common(1)[0][0]!r} repeats")
    return names


def keyed(values: Any) -> Any:
    """A pandas Series that names its entries, as a mapping; anything else as it is."""
    named = hasattr(values, "to_dict") and list(values.index) != list(range(len(values)))
    return values.to_dict() if named and values.ndim == 1 else values


class StateNames:
    """Translates between the numbers and the labels of `n_states` states."""

    def __init__(self, n_states: int, labels: Iterable[object] | None = None) -> None:
        self.n_states = checks.count("the number of states", n_states, 1, MAX_STATES)
        self.labels = as_labels(labels)
        if self.labels is not None and len(self.labels) != n_states:
            raise ValueError(f"there are {len(self.labels)} labels for {n_states} states")

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {label: number for number, label in enumerate(self.labels or ())}

    def index(self, state: object, argument: str = "state") -> int:
        """The number of a state that is given by number or by label."""
        if isinstance(state, Integral):
            if 0 <= int(state) < self.n_states:
                return int(state)
        elif str(state) in self._numbers:
            return self._numbers[str(state)]
        known = f"0 to {self.n_states - 1}"
        if self.labels:
            known += f", or {self.describe(range(self.n_states))}"
        raise ValueError(f"{argument}: unknown state {state!r}; the states are {known}")

    def describe(self, states: Any) -> str:
        """Name the first few of `states`, for a message."""
        states = np.atleast_1d(states)
        shown = [repr(self.labels[s]) if self.labels else str(s) for s in states[:8]]
        return ", ".join(shown) + (f" and {len(states) - 8:,} more" if len(states) > 8 else "")

    def vector(self, argument: str, values: Any) -> Floats:
        """One finite float per state, from None, an array, or a mapping from state to value."""
        values = keyed(values)
        if not (values is None or isinstance(values, Mapping)):
            return checks.finite(argument, values, (self.n_states,))
        vector = np.zeros(self.n_states)
        for state, value in (values or {}).items():
            vector[self.index(state, argument)] = checks.number(f"{argument}[{state!r}]", value)
        return vector

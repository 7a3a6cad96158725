"""What `evaluate` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from td_agents.evaluation.intervals import Estimate
from td_agents.evaluation.tabular import FittedModel
from td_envs.checks import Floats, Ints
from td_envs.model.chain import Chain


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation:
    """Values by state with 95% intervals, the start value, and notes on the data."""

    states: NDArray[Any]
    """The number, label or observation that each entry of the arrays belongs to."""
    values: Floats
    """NaN where there is too little data; `status` says why."""
    low: Floats
    high: Floats
    visits: Ints
    """The number of steps taken from each state."""
    status: NDArray[Any]
    """For each state: "estimated", "end", "never seen", "too little data" or "never ends"."""
    start_value: Estimate
    """The value of the start, as if no episode were ever cut off."""
    mean_return: Estimate
    """The mean return as far as the episodes ran: within the time limit, if there is one."""
    gamma: float
    n_episodes: int
    n_unfinished: int
    time_limit: int | None = None
    markov_violation: str | None = None
    """The evidence, if discrete states are plainly not Markov."""
    caveat: str | None = None
    """Set where the figures hinge on unfinished episodes going on to the only end in the data."""
    notes: tuple[str, ...] = ()
    _model: FittedModel | None = None
    _predict: Callable[[Any], Estimate] = field(repr=False)

    def predict(self, observations: ArrayLike) -> Estimate:
        """The value and interval of each of a sequence of observations or labels."""
        return self._predict(observations)

    def __getitem__(self, state: Any) -> Estimate:
        return Estimate._make(float(part[0]) for part in self.predict([state]))

    @property
    def chain(self) -> Chain | None:
        """The fitted chain, or None where features were used."""
        return None if self._model is None else self._model.chain

    @cached_property
    def end_states(self) -> list[Any]:
        """The states that episodes ended in. "(end)" stands for those that others went on from."""
        if self.chain is None:
            return []
        names = self.chain.labels or [*self.states.tolist(), "(end)"]
        return [names[state] for state in np.flatnonzero(self.chain.absorbing)]

    @cached_property
    def _absorption(self) -> tuple[Floats, Estimate]:
        if self._model is None:
            raise ValueError("absorption probabilities need discrete states, without features")
        return replace(self._model, gamma=1.0).absorption()

    @property
    def absorption_probabilities(self) -> Floats:
        """Entry (i, j): the chance that an episode in state i ends in `end_states[j]`."""
        return self._absorption[0][: len(self.values)]

    @property
    def outcomes(self) -> dict[Any, Estimate]:
        """The chance that an episode ends in each end state, with its interval."""
        chances = np.transpose(self._absorption[1]).tolist()
        return dict(zip(self.end_states, map(Estimate._make, chances), strict=True))

    def to_frame(self) -> pd.DataFrame:
        """One row for each state: value, low, high, visits and status."""
        names: Any = self.states
        if names.ndim > 1:
            vectors = names.reshape(len(names), -1).tolist()
            names = [f"[{', '.join(f'{x:.4g}' for x in vector)}]" for vector in vectors]
        columns = {"value": self.values, "low": self.low, "high": self.high}
        columns |= {"visits": self.visits, "status": self.status}
        return pd.DataFrame(columns, index=pd.Index(names, name="state"))

    def summary(self) -> list[str]:
        """The results that concern all states, as lines of text."""
        lines = [
            f"{self.n_episodes:,} episodes, {self.n_unfinished:,} unfinished, gamma {self.gamma:g}"
        ]
        if self.time_limit is not None:
            lines.append(f"Start value without the time limit: {self.start_value}")
            lines.append(
                f"Mean return within the limit of {self.time_limit:,} steps: {self.mean_return}"
            )
        else:
            lines.append(f"Start value: {self.start_value}")
            if self.n_unfinished:
                lines.append(f"Mean return as far as recorded: {self.mean_return}")
        return [*lines, self.caveat] if self.caveat else lines

    def __repr__(self) -> str:
        frame = self.to_frame()
        table = frame[~frame["status"].isin(["never seen", "end"])].to_string(max_rows=30)
        return "\n".join([*self.summary(), table, *self.notes])

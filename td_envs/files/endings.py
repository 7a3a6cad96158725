"""How each episode of a log ends: by its state, by a column of next states, or by a flag."""

import warnings
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from td_envs.checks import Bools, Floats, Ints
from td_envs.files import cells
from td_envs.files.naming import FileStates
from td_envs.files.table import Table

FLAGS = "done", "terminated", "truncated"
_IGNORE = "next_state=False ignores that column"


class LogWarning(UserWarning):
    """Part of a log was left out, or an assumption was needed to read it."""


def warn(message: str) -> None:
    """Warn at the line that called `read_episodes`, from two calls below it."""
    warnings.warn(message, LogWarning, stacklevel=4)


@dataclass
class Log:
    """The states that episodes were in, by episode and time."""

    table: Table
    states: FileStates
    rows: Ints
    """The row of the table that each entry comes from."""
    first: Bools
    seen: Ints
    paid: Floats
    """NaN for an empty cell."""

    @property
    def last(self) -> Bools:
        """Whether each entry is the last of its episode."""
        return np.append(self.first[1:], True)

    def error(self, entry: int | np.integer[Any], cause: str) -> ValueError:
        """An error that names the row and the episode of an entry."""
        row = self.rows[entry]
        return self.table.error(row, f"episode {self.table.cell('episode', row)!r} {cause}")

    def extend(self, chosen: Bools, states: Ints | int) -> None:
        """Add an unpaid last entry to the chosen episodes."""
        places = np.flatnonzero(self.last)[chosen] + 1
        self.rows = np.insert(self.rows, places, self.rows[places - 1])
        self.first = np.insert(self.first, places, False)
        self.seen = np.insert(self.seen, places, states)
        self.paid = np.insert(self.paid, places, np.nan)

    def among(self, entries: Bools) -> Bools:
        """Whether each state is that of one of the entries."""
        return np.bincount(self.seen[entries], minlength=self.states.names.n_states) > 0

    def left(self) -> Bools:
        """Whether an episode goes from each state to another."""
        return self.among(~self.last & (self.seen != np.roll(self.seen, -1)))


def read_flags(log: Log, needed: bool) -> dict[str, Bools]:
    """For each of the FLAGS that the table has, whether it is set at the end of each episode.

    Unless they are `needed`, a column that is no such flag is taken to mean something else.
    """
    flags, last = {}, log.last
    for name in (name for name in FLAGS if name in log.table.headers):
        header, values = log.table.headers[name], cells.try_numbers(log.table, name, ".")
        if isinstance(values, int) or not np.isin(np.nan_to_num(values), (0, 1)).all():
            if not needed:
                continue
            raise ValueError(f"{log.table.name}: {header!r} is not all true or false; {_IGNORE}")
        raised = values[log.rows] == 1
        # In a log of states, a flag that never changes within an episode describes all of it.
        throughout = "next" not in log.table.headers and not np.diff(raised)[~last[:-1]].any()
        if (early := raised & ~last).any() and not throughout:
            cause = f"goes on after {header!r} is true; give what follows its own episode"
            raise log.error(early.argmax(), f"{cause}, or {_IGNORE}")
        flags[name] = raised[last]
    if "done" in flags and "truncated" in flags:
        flags.setdefault("terminated", flags["done"] & ~flags["truncated"])
    return flags


def add_next_states(log: Log, following: Ints) -> Bools:
    """End episodes with their last next state, and tell which have one. −1 stands for none."""
    following = following[log.rows]
    last, given = log.last, following >= 0
    if (broken := given & ~last & (following != np.roll(log.seen, -1))).any():
        entry, name = broken.argmax(), log.states.names.describe
        raise log.error(
            entry,
            f"has {name(following[entry])} as its {log.table.headers['next']!r}, but its next row "
            f"is in {name(log.seen[entry + 1])}; check the order of the rows, or {_IGNORE}",
        )
    log.extend(given[last], following[last & given])
    return given[last]


def declared_ends(log: Log, terminal: Any, unfinished: int | None) -> Floats:
    """The value of each state in `terminal`, and NaN for the other states."""
    values, absent = log.states.declared(terminal)
    if absent:  # a log may lack an outcome, but a misspelt one shows as a state that is never left
        stuck = np.isnan(values) & log.among(log.last) & ~log.left()
        spellings = {text.casefold() for text in log.states.numbers}
        suspects = [
            t.casefold() for t, n in log.states.numbers.items() if stuck[n] and t[0].isalpha()
        ]
        asked = {str(state).strip().casefold(): state for state in absent}
        alike = [
            s
            for text, s in asked.items()
            if text in spellings or get_close_matches(text, suspects, 1, 0.75)
        ]
        if alike or np.isnan(values).all():
            raise log.states.unknown("terminal", (alike or absent)[0])
        note = f"No row has the end state {', '.join(map(repr, absent))}, so it has no effect."
        cut_in = log.states.names.describe(np.flatnonzero(stuck))
        warn(note + f" Episodes that stop in {cut_in} are unfinished." * bool(cut_in))
    if unfinished is not None:
        values[unfinished] = np.nan_to_num(values[unfinished])
    return values


def inferred_ends(log: Log) -> Bools:
    """The states that no row follows, or that once entered are only repeated, unpaid."""
    ends = ~log.among(~log.last)
    repeats = ~log.first & (log.seen == np.roll(log.seen, 1))
    if repeats.any():
        paying = log.among(repeats & (np.nan_to_num(log.paid) != 0))
        repeated = log.among(~log.first & ~repeats) & ~log.left() & ~paying & ~ends
        if repeated.any():
            states = log.states.names.describe(np.flatnonzero(repeated))
            warn(f"{states} is only repeated, so it is taken for an end; terminal= decides.")
        ends |= repeated
    return ends


def flagged_ends(
    log: Log, flags: dict[str, Bools], declared: Bools, complete: Bools
) -> tuple[Bools, Bools]:
    """Which episodes the flags end, and which states they show to be end states.

    Unless its episode is `complete`, a flagged row may be a last step without its next state.
    """
    last = log.last
    final, over = log.seen[last], flags.get("terminated", flags.get("done"))
    if over is None:
        over = ~flags["truncated"] & inferred_ends(log)[final]
    passing = log.among(~last)
    passing[final[~over]] = True
    inside = over & passing[final] & ~declared[final]
    unsure = "done" in flags and "terminated" not in flags
    stepping = over & ~declared[final] & ~complete
    paid = np.nan_to_num(log.paid[last]) != 0
    rows_are_states = (declared[final] & ~complete).any()
    if set(flags) != {"truncated"} and not rows_are_states and (stepping & (inside | paid)).any():
        log.extend(stepping, final[stepping])  # the last observation of such an episode is unused
        warn(
            "A flagged row without a next state is read as its episode's last step. If it is the "
            "final state, use terminal= or reward_on='entering'."
            + " If time limits set 'done', add a column 'truncated'."
            * unsure
        )
        return over, np.zeros_like(passing)
    if unsure and inside.any():
        if not declared.any():
            raise log.error(
                np.flatnonzero(last)[inside.argmax()],
                f"is done in {log.states.names.describe(final[inside.argmax()])}, where other "
                "episodes are not. If a time limit cut it off, declare the end states with "
                "terminal=; if it truly ended, call the column 'terminated'",
            )
        over = over & ~inside
    return over, ~passing

"""`td-chains solve`: the exact answers of a chain in a file."""

from pathlib import Path
from typing import Annotated, Any

import typer

from td_agents.cli import options, reports


def solve(
    file: Annotated[
        Path, typer.Argument(help="A labelled transition matrix, an edge list or a saved chain.")
    ],
    terminal: reports.Terminal = None,
    start: Annotated[
        list[str] | None,
        typer.Option(metavar="STATE[=CHANCE]", help="Where episodes begin; by default anywhere."),
    ] = None,
    gamma: options.Gamma = 1.0,
    normalize: Annotated[
        bool, typer.Option("--normalize", help="Rescale rows of counts or rounded numbers.")
    ] = False,
    decimal: reports.Decimal = None,
    form: reports.OutputFormat = None,
    output: reports.Output = None,
) -> None:
    """Print a chain's exact values, absorption probabilities and times."""
    import warnings

    import numpy as np
    import pandas as pd

    from td_envs import Chain, UnknownValueWarning, read_chain
    from td_envs.files.archive import is_archive
    from td_envs.files.naming import spelling_notes

    reports.refuse_overwriting(file, output)
    reading: dict[str, Any] = {
        "terminal": reports.read_pairs("--terminal", terminal, 0.0),
        "start": reports.read_pairs("--start", start, 1.0),
        "normalize": normalize,
        "decimal": decimal,
    }
    with reports.speaking_of_flags(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnknownValueWarning)
        saved = file.is_file() and is_archive(file)
        if saved and (given := [name for name, value in reading.items() if value]):
            raise ValueError(f"--{given[0]} does not apply to a saved chain")
        chain = Chain.load(file) if saved else read_chain(file, **reading)
        names = pd.Index(chain.labels or range(chain.n_states), name="state")
        columns = {"value": chain.values(gamma), "steps": chain.absorption_times()}
        states = pd.DataFrame(columns | {"visits": chain.visits()}, names)
        ends, chances = names[chain.absorbing], pd.DataFrame(index=names)
        if len(ends) <= reports.MAX_END_COLUMNS:
            chances = pd.DataFrame(chain.absorption_probabilities(), names, ends)
    notes = [*spelling_notes(chain.labels), *dict.fromkeys(str(w.message) for w in caught)]
    if len(ends) > reports.MAX_END_COLUMNS:
        notes.append(f"The chances of the {len(ends):,} end states are left out: too many.")
    if not chain.edges.reward.any():
        notes.append("Nothing pays, so every value is 0. Set one with --terminal STATE=VALUE.")
    begins = chain.start > 0
    value, steps = (float(chain.start[begins] @ column[begins]) for column in columns.values())
    first, last = (chain.names.describe(np.flatnonzero(s)) for s in (begins, chain.absorbing))
    summary = [f"Episodes start in {first} and end in {last or 'no state'}"]
    summary += [f"Start value: {value:.6g}", f"Steps to the end: {steps:.6g}"]
    facts = {
        "gamma": gamma,
        "start_value": value,
        "start_steps": steps,
        "end_states": ends.tolist(),
    }
    named = chain.live | ~chain.trapped | (chain.labels is not None)  # not a number left unused
    shown = ~chain.absorbing & named
    reports.report(states[shown], chances[shown], facts, summary, notes, form, output)

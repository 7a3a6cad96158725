"""`td-chains evaluate`: values with intervals, from a log or an environment."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from td_agents.cli import options, reports

if TYPE_CHECKING:
    from td_agents.evaluation.result import Evaluation
    from td_envs.episodes import Episodes


def _for_logs(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="For a log")


def evaluate(
    source: Annotated[
        str,
        typer.Argument(
            help="A log (CSV, TSV, Parquet, JSON Lines), saved episodes, minari:ID, or the id of "
            "an environment."
        ),
    ],
    episode: Annotated[
        str | None, _for_logs("COLUMN", "Whose row it is. Default: episode.")
    ] = None,
    state: Annotated[str | None, _for_logs("COLUMN", "The state. Default: state.")] = None,
    reward: Annotated[str | None, _for_logs("COLUMN", "Default: reward, if there is one.")] = None,
    order: Annotated[list[str] | None, _for_logs("COLUMN", "Sort by this; repeatable.")] = None,
    reward_on: Annotated[
        str | None, _for_logs("STEP", "leaving (the default) or entering the row's state.")
    ] = None,
    dates: Annotated[str | None, _for_logs("ORDER", "dmy, mdy or ymd, if it is unclear.")] = None,
    terminal: reports.Terminal = None,
    decimal: reports.Decimal = None,
    policy: options.Policy = "uniform",
    arguments: options.EnvArguments = None,
    episodes: Annotated[int | None, typer.Option(help="How many to run, or the most.")] = None,
    precision: Annotated[
        float | None, typer.Option(help="Run until the start value is known to within this.")
    ] = None,
    max_steps: options.MaxSteps = None,
    seed: options.Seed = 0,
    gamma: options.Gamma = 1.0,
    form: reports.OutputFormat = None,
    output: reports.Output = None,
) -> None:
    """Estimate each state's value with a 95% interval, from a log or by running a policy."""
    from td_agents.evaluation.running import evaluate

    reading = _given(
        episode=episode, state=state, reward=reward, order=order, reward_on=reward_on, dates=dates,
        terminal=reports.read_pairs("--terminal", terminal, 0.0), decimal=decimal,
    )  # fmt: skip
    running = _given(episodes=episodes, precision=precision, max_steps=max_steps)
    reports.refuse_overwriting(Path(source), output)
    with reports.speaking_of_flags():
        is_file = Path(source).is_file() or (
            Path(source).suffix[1:].isalpha() and ":" not in source
        )
        if is_file or source.startswith("minari:"):
            chosen = _given(policy=None if policy == "uniform" else policy, set=arguments)
            _refuse(running | chosen, "recorded episodes")
            recorded, notes = _recorded(source, reading)
            result = evaluate(recorded, gamma=gamma)
            result = replace(result, notes=(*result.notes, *notes))
        else:
            _refuse(reading, f"an environment, and there is no file {source}")
            with closing(options.make_env(source, arguments)) as env:
                acting = options.read_policy(policy)
                result = evaluate(env, policy=acting, gamma=gamma, seed=seed, **running)
    _report(result, form, output)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _refuse(given: dict[str, Any], what: str) -> None:
    if given:
        raise ValueError(f"--{next(iter(given)).replace('_', '-')} does not apply to {what}")


def _recorded(source: str, reading: dict[str, Any]) -> tuple[Episodes, list[str]]:
    import td_envs
    from td_envs.files.archive import is_archive

    if source.startswith("minari:"):
        _refuse(reading, "a Minari dataset")
        return td_envs.from_minari(source.removeprefix("minari:")), []
    if Path(source).is_file() and is_archive(source):
        _refuse(reading, "saved episodes")
        return td_envs.Episodes.load(source), []
    inferred = "The end states are those that no row follows. To declare them, use --terminal."
    return td_envs.read_episodes(source, **reading), [] if "terminal" in reading else [inferred]


def _report(result: Evaluation, form: reports.Format | None, output: Path | None) -> None:
    import pandas as pd

    states, summary, notes = result.to_frame(), result.summary(), list(result.notes)
    chances, outcomes = pd.DataFrame(index=states.index), {}
    if len(result.end_states) > reports.MAX_END_COLUMNS:
        notes.append(f"The chances of the {len(result.end_states):,} end states are left out.")
    elif result.end_states:
        chances = pd.DataFrame(result.absorption_probabilities, states.index, result.end_states)
        outcomes = result.outcomes
        summary += [f"Ends in {end}: {chance}" for end, chance in list(outcomes.items())[:10]]
    names = "gamma", "n_episodes", "n_unfinished", "time_limit", "start_value", "mean_return"
    facts = {name: getattr(result, name) for name in (*names, "markov_violation")}
    shown = ~states["status"].isin(["end", "never seen"]).to_numpy()
    facts["outcomes"] = outcomes
    reports.report(states[shown], chances[shown], facts, summary, notes, form, output)

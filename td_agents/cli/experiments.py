"""`td-chains compare` and `td-chains sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from td_agents.cli import options
from td_agents.cli.options import EnvArguments, EnvId, Gamma, MaxSteps, Policy, Seed

Weightings = Annotated[
    list[str] | None,
    typer.Option("--weighting", "-w", metavar="W", help=f"{options.WEIGHTING_FORMS}; repeatable."),
]
Episodes = Annotated[int, typer.Option(help="Episodes in each run.")]
Runs = Annotated[int, typer.Option(help="Independent runs to average over.")]
Update = Annotated[str, typer.Option(help="When TD updates: episode, online or sequential.")]
Plot = Annotated[Path, typer.Option(help="Where to save the picture.")]
Csv = Annotated[Path | None, typer.Option(help="Where to save every curve as a table.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]


def compare(
    env: EnvId = options.DEFAULT_ENV,
    arguments: EnvArguments = None,
    policy: Policy = "uniform",
    weighting: Weightings = None,
    step_size: Annotated[str, typer.Option(metavar="ALPHA", help="auto, or a number.")] = "auto",
    update: Update = "episode",
    episodes: Episodes = 200,
    runs: Runs = 30,
    gamma: Gamma = 1.0,
    max_steps: MaxSteps = None,
    sb3_steps: Annotated[
        int, typer.Option(min=0, help="Steps in all for each SB3 critic; 0 leaves them out.")
    ] = 6_000,
    seed: Seed = 0,
    plot: Plot = Path("compare.png"),
    csv: Csv = None,
    scheduler: Scheduler = None,
) -> None:
    """Train TD agents and baselines on the same episodes, and score them against exact values."""
    from td_agents.experiments import comparing, lineup
    from td_agents.experiments.execution import dask_executor

    _check_outputs(plot, csv)
    problem, acting = options.make_env(env, arguments), options.read_policy(policy)
    weightings = [*map(options.read_weighting, weighting or [])] or lineup.WEIGHTINGS
    agents = lineup.own_agents(weightings, gamma, step_size=_step_size(step_size), update=update)
    critics = lineup.sb3_critics(gamma) if sb3_steps else {}
    with dask_executor(scheduler) as executor:
        result = comparing.compare(
            problem, agents | critics, episodes=episodes, runs=runs, policy=acting, gamma=gamma,
            max_steps=max_steps, seed=seed, executor=executor,
            checkpoints=comparing.spread_checkpoints(episodes, 16),
            budgets=dict.fromkeys(critics, sb3_steps),
        )  # fmt: skip
    summary = result.summary()
    table = summary.assign(
        error=[*map(_with_error, summary["rms"], summary["rms_se"])],
        seconds=summary["seconds"].map("{:.4f}".format, na_action="ignore"),
    )
    headings = {"error": "RMS error ± s.e.", "seconds": "seconds/run"}
    title = _title(problem, result.trials, gamma)
    _show(title, table[["agent", "episodes", "runs", "error", "seconds"]].rename(columns=headings))
    truth = result.chain.values(gamma)[result.chain.live]
    print(f"For scale, predicting 0 everywhere has an error of {(truth**2).mean() ** 0.5:.4g}.")
    for name, note in result.notes.items():
        if note:
            print(f"{name}: {note}" + ", which --sb3-steps sets" * note.endswith("budget"))
    if sb3_steps and not critics:
        print('For the SB3 critics, run pip install ".[sb3]" in a clone of td-chains.')
    _save(result, env, plot, csv, log=True)


def sweep(
    env: EnvId = options.DEFAULT_ENV,
    arguments: EnvArguments = None,
    policy: Policy = "uniform",
    weighting: Weightings = None,
    step_size: Annotated[
        list[str] | None,
        typer.Option(metavar="ALPHA", help="Repeatable. By default 32 values from 0.001 to 1."),
    ] = None,
    update: Update = "episode",
    episodes: Episodes = 50,
    runs: Runs = 100,
    gamma: Gamma = 1.0,
    initial: Annotated[float, typer.Option(help="Every state's first estimate.")] = 0.0,
    max_steps: MaxSteps = None,
    seed: Seed = 0,
    plot: Plot = Path("sweep.png"),
    csv: Csv = None,
    checkpoint: Annotated[Path | None, typer.Option(help="Save progress here, and resume.")] = None,
    scheduler: Scheduler = None,
) -> None:
    """Score every weighting with every step size, and show the best step size for each."""
    import numpy as np

    from td_agents.experiments import sweeping
    from td_agents.experiments.execution import dask_executor

    _check_outputs(plot, csv)
    problem, acting = options.make_env(env, arguments), options.read_policy(policy)
    weightings = map(options.read_weighting, weighting or ["0", "0.4", "0.8", "0.9", "1"])
    steps = [*map(_step_size, step_size or [])] or np.geomspace(0.001, 1, 32)
    with dask_executor(scheduler) as executor:
        result = sweeping.sweep(
            problem, weightings, steps, episodes=episodes, runs=runs, policy=acting, gamma=gamma,
            initial=initial, update=update, max_steps=max_steps, seed=seed, executor=executor,
            checkpoint=checkpoint,
        )  # fmt: skip
    summary = result.summary()
    table = summary[["weighting"]].assign(
        **{
            "best step size": [
                s if s == "auto" else f"{s:.3g}".replace("nan", "-")
                for s in summary["best_step_size"]
            ],
            "mean RMS error ± s.e.": [
                *map(_with_error, summary["mean_rms"], summary["mean_rms_se"])
            ],
            "diverged": [f"{n} of {len(steps)}" for n in summary["n_diverged"]],
        }
    )
    title = _title(problem, result.trials, gamma)
    _show(f"{title}; {runs:,} runs of {episodes:,} episodes", table)
    _save(result, env, plot, csv)


def _step_size(text: str) -> str | float:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise ValueError(f"--step-size takes auto or a number, not {text!r}") from None


def _with_error(mean: float, error: float) -> str:
    if mean != mean:
        return "-"
    spec = ".4f" if 1e-3 <= mean < 10 else ".1f" if 10 <= mean < 1e6 else ".2e"
    return f"{mean:{spec}}" + f" ± {error:{spec}}" * (error == error)


def _title(env: Any, trials: Any, gamma: float) -> str:
    limit = f", cut off after {trials.max_steps:,} steps" if trials.max_steps else ""
    return f"{env.spec.id}: {trials.chain.live.sum():,} states scored, gamma {gamma:g}{limit}"


def _show(title: str, frame: Any) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD)
    for place, heading in enumerate(frame.columns):
        table.add_column(heading, justify="right" if place else "left")
    for row in frame.astype("string").fillna("-").itertuples(index=False):
        table.add_row(*row)
    print(title)
    Console(markup=False, highlight=False).print(table)


def _check_outputs(plot: Path, csv: Path | None) -> None:
    """Refuse before the work what would fail after it."""
    if plot.suffix.lower() not in (".png", ".pdf", ".svg", ".jpg"):
        raise ValueError(f"--plot must end in .png, .pdf, .svg or .jpg, unlike {plot}")
    for path in plot, csv:
        if path and not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: there is no folder {path.parent}")


def _save(result: Any, title: str, plot: Path, csv: Path | None, log: bool = False) -> None:
    from matplotlib.figure import Figure

    if csv:
        result.to_csv(csv)
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes = result.plot(figure.add_subplot(), log=log)
    axes.set_title(title, parse_math=False)
    if log:
        axes.set_xscale("log")
    figure.savefig(plot, dpi=130)
    print(f"Saved {plot}" + (f" and {csv}" if csv else ""))

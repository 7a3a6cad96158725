"""`td-chains reproduce`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from td_agents.cli import options


def reproduce(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            help="Figures such as sutton-5, or families such as sutton. By default, all."
        ),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path(
        "figures"
    ),
    runs: Annotated[
        int | None, typer.Option(min=1, help="By default, each figure's own number.")
    ] = None,
    seed: options.Seed = 0,
    env: Annotated[
        str | None, typer.Option(help="Run on this environment instead, such as GamblersRuin.")
    ] = None,
    arguments: options.EnvArguments = None,
    policy: options.Policy = "uniform",
    show_list: Annotated[bool, typer.Option("--list", help="Only list the figures.")] = False,
    source: Annotated[
        bool, typer.Option("--source", help="Only print one figure's program, to copy and change.")
    ] = False,
) -> None:
    """Draw the classic figures, with error bands, and write each one's data beside it."""
    from td_agents import figures
    from td_agents.plots.style import plain
    from td_envs import Chain

    chosen = figures.select(names or [])
    if show_list:
        for name in chosen:
            print(f"{name:18}{figures.protocol(name).__doc__}")
        return
    if source:
        if len(chosen) > 1 or env or arguments or runs or seed:
            raise ValueError(f"--source takes one figure, such as {chosen[0]}, and no settings")
        typer.echo(figures.script(chosen[0]).encode(), nl=False)  # Python reads UTF-8
        return
    if env is None and (arguments or policy != "uniform"):
        raise ValueError("--set and --policy need --env, as in --env RandomWalk --set n_states=9")
    chain = None
    if env is not None:
        chain = Chain.from_env(options.make_env(env, arguments), options.read_policy(policy))
    output.mkdir(parents=True, exist_ok=True)
    # A variation has its own title and files, so that it can stand beside the original.
    words = [env, *(arguments or []), *[f"policy={policy}"] * (policy != "uniform")] if env else []
    suffix = re.sub(r"[^\w.=-]+", "_", "-".join(["", *words]))[:150]
    settings = {"seed": seed} | ({"runs": runs} if runs else {})
    for name in chosen:
        result = figures.reproduce(name, chain, **settings)
        if words:
            result.figure.suptitle(f"{result.figure.get_suptitle()}\non {plain(', '.join(words))}")
        print(*result.save(output / f"{name}{suffix}"), flush=True)

"""`td-chains probe`."""

import importlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer


def probe(
    function: Annotated[
        str,
        typer.Argument(metavar="MODULE:FUNCTION", help="As in agent:returns or agent.py:train."),
    ],
    learner: Annotated[
        bool,
        typer.Option(
            "--learner",
            help="It is train(env_id, gamma, lam), which returns a critic. Otherwise it is "
            "f(rewards, values, next_values, terminated, truncated, gamma, lam).",
        ),
    ] = False,
    lam: Annotated[
        float | None, typer.Option(help="For a learner without λ: 0 if one-step, 1 if Monte Carlo.")
    ] = None,
    n_envs: Annotated[
        int | None, typer.Option(help="Give a return function arrays of shape (T, n_envs).")
    ] = None,
) -> None:
    """Check a return function or a value learner, and name its fault. Exits with 1 on a failure."""
    from td_agents.debugging.probing import LAM, check_learner, check_returns

    if (n_envs if learner else lam) is not None:
        raise ValueError("--lam goes with --learner, and --n-envs without it")
    loaded = _load(function)
    if learner:
        report = check_learner(loaded, lam=LAM if lam is None else lam)
    else:
        report = check_returns(loaded, n_envs=n_envs)
    print(report)
    raise typer.Exit(not report.passed)


def _load(text: str) -> Any:
    module, _, name = text.rpartition(":")
    if not module:
        raise ValueError(f"write MODULE:FUNCTION or FILE.py:FUNCTION, not {text!r}")
    folder = Path.cwd()
    if module.endswith(".py"):
        file = Path(module).resolve(strict=True)
        folder, module = file.parent, file.stem
    sys.path.insert(0, str(folder))
    loaded = importlib.import_module(module)
    if not hasattr(loaded, name):
        raise ValueError(f"{loaded!r} has no {name!r}")
    return getattr(loaded, name)

"""The `d2d` command line. It imports what a command needs only once that command is chosen."""

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pkgutil import resolve_name

from rllib_models.tasks import TASKS
from rllib_models.training import RunError
from rllib_models.training.signals import interrupt_on_signals

_TRAIN_EXTRA = (
    "torch",
    "ray",
    "rich",
    "ruamel",
    "safetensors",
    "tensorboardX",
    "filelock",
    "jinja2",
    "joblib",
    "matplotlib",
    "nir",
)
_RUN_HELP = "a run directory or builtin:general"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="d2d", description="Train and study policies for d2d-env.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, function: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(function=f"rllib_models.{function}")
        return command

    train = add_command("train", "commands:train", "Train a policy with RLlib, and score it.")
    sweep = add_command("sweep", "studies.sweep:sweep", "Train every combination of some settings, for several seeds.")
    for command in train, sweep:
        command.add_argument("--algo", choices=TASKS, help="default ppo; dqn trains the neuron task")
        command.add_argument("--mean-field", action="store_const", const=True, help="observe the mean action")
        command.add_argument("--actor", choices=("spiking", "mlp"), help="default spiking")
        command.add_argument("--config", metavar="FILE", help="a YAML file, or a shipped config such as crowded")
        command.add_argument("--from", dest="source", metavar="RUN", help=f"fine-tune {_RUN_HELP}")
        command.add_argument("--seed", type=int, metavar="N", help="default 0")
        command.add_argument("--steps", type=int, metavar="N", help="env steps; a D2D step is one slot of one cell")
        command.add_argument("--minutes", type=float, metavar="M", help="time limit; with --steps, the first reached")
        command.add_argument("--resume", metavar="DIR", help="continue in a directory that you trust")
    train.add_argument("--num-env-runners", type=int, metavar="N", help="0 is one process; default by the cores")
    train.add_argument("--out", metavar="DIR", help="a new run directory; default runs/ALGO-N")
    sweep.add_argument("--seeds", type=int, metavar="N", help="how many, counting from --seed; default 3")
    sweep.add_argument("--out", metavar="DIR", help="a new directory, or this sweep's own; default runs/sweep-N")
    sweep.add_argument("--mlflow", nargs="?", const="", metavar="URI", help="log to MLflow; default DIR/mlflow.db")
    sweep.add_argument("--wandb", metavar="PROJECT", help="log to Weights & Biases")

    evaluate = add_command("evaluate", "studies.evaluate:evaluate", "Score trained runs beside the baselines.")
    evaluate.add_argument("runs", metavar="RUN", nargs="+", help=f"{_RUN_HELP}; all use the first one's scenario")
    evaluate.add_argument("--episodes", type=int, metavar="N", help="default the first run's eval_episodes")
    evaluate.add_argument(
        "--baselines", nargs="*", metavar="NAME", help="evaluate and draw these; default: evaluate all"
    )
    evaluate.add_argument("--out", metavar="DIR", help="a new directory for results.csv and the figures")

    render = add_command("render", "commands:render", "Write a GIF of a trained run or a baseline.")
    render.add_argument("run", metavar="RUN", nargs="?", help=_RUN_HELP)
    render.add_argument("--baseline", metavar="NAME", help="without RUN; default keep-mean-action")
    render.add_argument("--out", metavar="FILE", default="d2d.gif", help="a new .gif; default %(default)s")
    render.add_argument("--seed", type=int, metavar="N", default=0, help="of the episode; default %(default)s")
    render.add_argument("--slots", type=int, metavar="N", default=40, help="default %(default)s")

    export = add_command(
        "export", "export:export_actor", "Write a run's actor for neuromorphic toolchains, or for torch alone."
    )
    export.add_argument("run", metavar="RUN", help=_RUN_HELP)
    export.add_argument("--format", choices=("nir", "torch"), default="nir", help="default %(default)s")
    export.add_argument("--out", metavar="FILE", required=True, help="a new file")
    export.add_argument("--pair", type=int, metavar="N", help="whose network, if each pair has its own; the first is 0")

    reproduce = add_command(
        "reproduce", "studies.reproduce:reproduce", "Run the D2D paper's six algorithms and redraw its figures."
    )
    reproduce.add_argument("--quick", action="store_true", help="2 seeds of 1,000 slots")
    reproduce.add_argument("--seeds", type=int, metavar="N", help="default 20")
    figures = ["fig3", "fig4", "fig5"]
    help_text = "default: the three figures; 'default' compares the six under the default preset"
    reproduce.add_argument("--experiments", nargs="+", choices=[*figures, "default"], default=figures, help=help_text)
    reproduce.add_argument("--out", metavar="DIR", help="default runs/reproduce; finished runs in it are kept")

    for command in train, sweep, evaluate, render, reproduce:
        help_text = "change a setting, as in env.num_pairs=30"
        command.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help=help_text)
    for command in sweep, evaluate:
        help_text = "try each value of a setting, as in env.num_pairs=5,10,20"
        command.add_argument("--vary", nargs="+", action="extend", default=[], metavar="KEY=A,B", help=help_text)
    for command in sweep, reproduce:
        command.add_argument("--num-env-runners", type=int, metavar="N", help="runs at a time; default one per CPU")
    for command in train, sweep, reproduce:
        command.add_argument(
            "--address", metavar="RAY", help="HOST:PORT of a Ray cluster, or auto; default a private Ray"
        )
    for command in train, sweep, evaluate, render, export:
        command.add_argument("--allow-imports", action="store_true", help="run the code that the run's config names")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = build_parser().parse_args(argv)
    if missing := [name for name in _TRAIN_EXTRA if not find_spec(name)]:
        remedy = 'install the train extra: run pip install ".[train]" in a clone of d2d-env'
        print(f"error: {missing[0]} is missing; {remedy}", file=sys.stderr)
        return 1
    args.signals = []  # Every termination signal received. A command may defer them.
    try:
        with interrupt_on_signals(args.signals):
            return resolve_name(args.function)(args)
    except (Exception, KeyboardInterrupt) as error:
        if args.signals and not isinstance(error, RunError):  # Libraries turn an interrupt into errors of their own.
            return 128 + args.signals[0]
        if not isinstance(error, ValueError | RunError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1

"""The `--mlflow` and `--wandb` flags. Neither library is a dependency of this package."""

import os
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rllib_models.training import RunError


def prepare_loggers(args: Namespace) -> None:
    """Check that each requested library is installed, and disable its telemetry. Call this before importing either."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # Covers its usage analytics too.
    for name in "mlflow", "wandb":
        if getattr(args, name) is not None and not find_spec(name):
            raise RunError(f"--{name} needs that library: pip install {name}")


def build_loggers(args: Namespace, directory: Path) -> list:
    """Create the Ray Tune callbacks that the flags request. Ray must be running."""
    loggers, directory = list[object](), directory.resolve()
    if args.mlflow is not None:
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        class MLflowLogger(MLflowLoggerCallback):
            def log_trial_end(self, trial: Any, failed: bool = False) -> None:
                super().log_trial_end(trial, failed or bool(trial.last_result["failed"]))  # A caught exception.

        loggers.append(MLflowLogger(args.mlflow or f"sqlite:///{directory}/mlflow.db", experiment_name=directory.name))
    if args.wandb is not None:
        from rllib_models.studies.wandb_logger import WandbLogger

        loggers.append(WandbLogger(args.wandb, directory))
    return loggers

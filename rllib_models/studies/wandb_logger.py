"""Logging a sweep to Weights & Biases. Tune's own logger marks every run as finished, even a failed one."""

import os
from pathlib import Path
from typing import Any

import wandb
from ray.tune.logger import LoggerCallback

from rllib_models.training import RunError


class WandbLogger(LoggerCallback):
    """Logs each trial as a run of `project`, in a group named after the sweep's `directory`."""

    def __init__(self, project: str, directory: Path) -> None:
        self._runs: dict[str, wandb.Run] = {}
        # The system monitor would describe the driver, not the trial, and can query a cloud's metadata address.
        monitor = {"x_disable_stats": True, "x_disable_meta": True, "x_disable_machine_info": True}
        self._arguments: dict[str, Any] = {
            "project": project,
            "group": directory.name,
            "dir": os.environ.get("WANDB_DIR", directory),
            "reinit": "create_new",
            "settings": {"silent": True, "console": "off", **monitor},
        }

    def log_trial_start(self, trial: Any) -> None:
        if trial.trial_id not in self._runs:  # A restarted trial continues its run.
            try:
                self._runs[trial.trial_id] = wandb.init(name=str(trial), config=trial.config, **self._arguments)
            except wandb.Error as error:
                raise RunError(f"--wandb: {error}") from None

    def log_trial_result(self, iteration: int, trial: Any, result: dict) -> None:
        self._runs[trial.trial_id].log({key: value for key, value in result.items() if isinstance(value, int | float)})

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        self._runs.pop(trial.trial_id).finish(exit_code=int(failed or trial.last_result["failed"]))

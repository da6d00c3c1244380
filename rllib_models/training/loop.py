"""The training loop: iterations, metrics and checkpoints, for any task."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import Any, cast

import numpy as np

from rllib_models.algorithms.config import RunConfig
from rllib_models.algorithms.trainer import FineTunableTrainer, Trainer, Weights
from rllib_models.tasks.base import Task
from rllib_models.training import RunError
from rllib_models.training.metrics_log import MetricsLog
from rllib_models.training.run_directory import RunDirectory

Row = Mapping[str, float]

_RETRY_INTERVAL_S = 0.2  # Short beside the seconds that a runner takes to restart.


def compute_progress(config: RunConfig, row: Row) -> float:
    """Compute the completed fraction of a run, from 0 to 1, by the nearer of `steps` and `minutes`."""
    return min(1, max(row["steps"] / (config.steps or math.inf), row["elapsed_s"] / 60 / (config.minutes or math.inf)))


def run_training(
    task: Task,
    run_directory: RunDirectory,
    on_row: Callable[[Row], object] = lambda row: None,
    should_stop: Callable[[], object] = lambda: False,
    num_env_runners: int | None = None,
) -> bool:
    """Train from the last checkpoint, if any, and return whether the run finished.

    The caller holds the directory's lock. `on_row` receives each iteration's metrics, and `should_stop` is polled
    between iterations. `num_env_runners` overrides the config's value without storing it; runners need a running Ray.
    """
    config, checkpoint = task.config, run_directory.read_checkpoint()
    if num_env_runners:
        algorithm = type(task)(config.model_copy(update={"num_env_runners": num_env_runners})).build_algorithm()
    else:
        algorithm = task.build_algorithm()
    row: Row = checkpoint["row"] if checkpoint else {"steps": 0, "elapsed_s": 0}
    with ExitStack() as stack:
        stack.callback(algorithm.stop)
        if checkpoint:
            _restore_state(algorithm, checkpoint["task"], run_directory)
        elif initial_weights := run_directory.read_initial_weights():
            cast(FineTunableTrainer, algorithm).set_policy_weights(initial_weights)
        log = stack.enter_context(closing(MetricsLog(run_directory.path, checkpoint["metrics"] if checkpoint else {})))

        def save_checkpoint() -> None:
            state = {"row": row, "metrics": log.get_columns(), "task": algorithm.get_training_state()}
            try:
                run_directory.write_checkpoint(state, algorithm.get_policy_weights(), task)
            except KeyboardInterrupt:  # The new weights may already be written.
                log.commit_rows()
                raise
            log.commit_rows()

        first_row, saved_at = row, time.monotonic()
        started_at = saved_at - row["elapsed_s"]
        while (progress := compute_progress(config, row)) < 1 and not should_stop():
            metrics = _train_with_retries(algorithm, progress, config.sample_timeout_s, should_stop)
            if metrics is None:
                break
            _require_finite(metrics, algorithm.get_policy_weights())
            row = {name: float(value) for name, value in metrics.items()} | {"elapsed_s": time.monotonic() - started_at}
            log.append_row(row)
            on_row(row)
            if time.monotonic() - saved_at >= config.checkpoint_s:
                save_checkpoint()
                saved_at = time.monotonic()
        if row is not first_row or progress == 1:  # Saving a finished run restores any missing file.
            save_checkpoint()
    if progress < 1 and not should_stop():
        outcome = f"the run is saved at step {row['steps']:,.0f}" if row["steps"] else "nothing was trained"
        raise RunError(
            f"no env runner delivered samples for {config.sample_timeout_s:g} s: they have failed, or need a larger "
            f"sample_timeout_s; {outcome}"
        )
    return progress == 1


def _restore_state(algorithm: Trainer, state: Any, run_directory: RunDirectory) -> None:
    try:
        algorithm.set_training_state(state)
    except (RuntimeError, ValueError, LookupError) as error:
        cause = str(error).strip().rpartition("\n")[2].strip()
        raise RunError(
            f"{run_directory.checkpoint_file} does not fit {run_directory.config_file}; was that edited? {cause}"
        ) from error


def _train_with_retries(
    algorithm: Trainer, progress: float, timeout_s: float, should_stop: Callable[[], object]
) -> Row | None:
    """Run one iteration. If no runner delivers, retry for `timeout_s` while they restart."""
    deadline = math.inf
    while (row := algorithm.train_iteration(progress)) is None and not should_stop() and time.monotonic() < deadline:
        deadline = min(deadline, time.monotonic() + timeout_s)
        time.sleep(_RETRY_INTERVAL_S)
    return row


def _require_finite(row: Row, weights: Weights) -> None:
    for name, values in {"the loss": np.array(row["loss"]), **weights}.items():
        if not np.isfinite(values).all():
            remedy = "any earlier checkpoint is kept. Try a lower lr or reward_scale"
            raise RunError(f"{name} is not finite at step {row['steps']:,.0f}; {remedy}")

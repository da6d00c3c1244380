"""The interface that the training loop, the run directory and the report need from a task.

`load_policy` imports a task's module, so that module imports its algorithm only inside `build_algorithm`.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from rllib_models.algorithms.config import RunConfig
from rllib_models.algorithms.trainer import Trainer, Weights
from rllib_models.tables import Quantity, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_VALUE_LENGTH = 60  # Characters. A list of positions would fill pages.


def describe_differences(current: Mapping[str, Any], trained: Mapping[str, Any]) -> dict[str, str]:
    """Describe the nested settings that differ, by dotted key, as in "num_pairs=20 (10 in training)"."""
    changed = _find_differences(current, trained)
    return {key: f"{key}={_format_value(new)} ({_format_value(old)} in training)" for key, new, old in changed}


def _find_differences(current: Mapping, trained: Mapping, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    for key in {**current, **trained}:
        new, old = current.get(key), trained.get(key)
        if isinstance(new, Mapping) and isinstance(old, Mapping):
            yield from _find_differences(new, old, f"{prefix}{key}.")
        elif new != old:
            yield prefix + key, new, old


def _format_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..."


class Summary(NamedTuple):
    """Evaluation results as text. Each list has its main item first."""

    verdict: list[str]
    tables: list[Table]


class Task[C: RunConfig](ABC):
    """One environment with its algorithms, its evaluation and its report."""

    progress_metrics: ClassVar[dict[str, str]]
    """The metrics that the progress bar shows, each with a format such as "score {:.2f}"."""
    headline: ClassVar[dict[str, Quantity]]
    """The keys of `get_policy_metrics` that a sweep's table shows."""
    figure_names: ClassVar[tuple[str, ...]]
    """Every key that `draw_figures` may return, in the report's order."""

    def __init__(self, config: C) -> None:
        self.config = config
        self.baseline_cache: dict[str, Any] = {}
        """Baseline results that `evaluate` may reuse. The runs of a sweep share one cache."""

    def describe_actor(self) -> str:
        """Name the policy's architecture, for the console and the report. Empty if the task has only one."""
        return ""

    def describe_learning_metric(self) -> str:
        """Return the axis label of the first of `progress_metrics`, which a study plots as the learning curve."""
        return next(iter(self.progress_metrics)).replace("_", " ").capitalize()

    @abstractmethod
    def check_evaluation(self) -> None:
        """Raise, before training, the errors that `evaluate` or `draw_figures` would raise for this config."""

    @abstractmethod
    def build_algorithm(self) -> Trainer:
        """Build the algorithm. Ray must be running if the config has env runners."""

    @abstractmethod
    def load_policy(self, weights: Weights) -> Any:
        """Build a callable from observations to actions that has `make_env(**overrides)`. Imports no Ray."""

    @abstractmethod
    def evaluate(self, policy: Any, num_episodes: int) -> dict[str, Any]:
        """Evaluate the policy and the baselines on held-out seeds. The results are JSON-serialisable."""

    @abstractmethod
    def summarize(self, results: Mapping[str, Any]) -> Summary:
        """Format the results of `evaluate`."""

    @abstractmethod
    def get_policy_metrics(self, results: Mapping[str, Any]) -> dict[str, float | None]:
        """Return the policy's own metrics from the results of `evaluate`."""

    @abstractmethod
    def draw_figures(self, metrics: Mapping[str, np.ndarray], results: Mapping, policy: Any) -> dict[str, Figure]:
        """Draw the report's figures, by file stem. `metrics` has the columns of metrics.csv."""

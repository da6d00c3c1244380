"""The interface between the training loop and an algorithm. It imports no Ray."""

from typing import Any, Protocol

import numpy as np

Weights = dict[str, np.ndarray]


class Trainer(Protocol):
    """The methods that this package adds to each of its RLlib algorithms."""

    def train_iteration(self, progress: float) -> dict[str, float] | None:
        """Train for about a second or less. `progress` is the completed fraction of the run, from 0 to 1.

        Returns:
            One row of metrics, or None if no runner delivered samples. Every row has the same keys, including "steps"
            (cumulative env steps) and "loss". A metric without a value yet is NaN. A NaN loss stops the run.
        """

    def get_policy_weights(self) -> Weights:
        """Return the weights that `Task.load_policy` takes."""

    def get_training_state(self) -> Any:
        """Return the picklable state that resuming needs."""

    def set_training_state(self, state: Any) -> None:
        """Restore a state from `get_training_state`, on the runners too. Their number may have changed."""

    def stop(self) -> None:
        """Release the runners."""


class FineTunableTrainer(Trainer, Protocol):
    """The trainer of a config whose `supports_fine_tuning` is true."""

    def set_policy_weights(self, weights: Weights) -> None:
        """Initialise the policy with weights that `Task.load_policy` has accepted."""

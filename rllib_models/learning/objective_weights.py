"""The parameters of each pair's utility in the training objective."""

import numpy as np

from d2d_env.batched import BatchedD2DEnv
from d2d_env.radio.simulator import Radio
from d2d_env.rewards import compute_reward_per_bit
from rllib_models.learning.action_values import BONUS, MAX_RATE, WEIGHT
from rllib_models.learning.settings import LearnerSettings, PPOSettings

_TARGET_SUCCESS_RATE = 0.25  # The fairness bonus is 0 from here, well above the 0.1 that counts as starvation.


class ObjectiveWeights:
    """Tracks the `weights` of `write_action_values` through one episode. Their defaults give the slot's gain."""

    def __init__(self, env: BatchedD2DEnv, settings: LearnerSettings) -> None:
        self._fairness = settings.fairness if isinstance(settings, PPOSettings) else 0
        self._weights = np.zeros((3, env.num_envs, env.num_pairs), np.float32)
        self._weights[WEIGHT], self._weights[MAX_RATE] = 1, np.inf
        self._success_counts = np.zeros((env.num_envs, env.num_pairs))

    def compute_weights(self, radio: Radio) -> np.ndarray:
        """Compute the weights (3, B, J) for the next slot."""
        if (scenario := radio.scenario).traffic:
            bits, age = radio.queues.bits, radio.queues.age
            self._weights[WEIGHT] = compute_reward_per_bit(bits, age, scenario) * scenario.bits_per_rate
            self._weights[MAX_RATE] = bits / scenario.bits_per_rate
        elif radio.off_air is not None:
            self._weights[MAX_RATE] = np.where(radio.off_air, 0, np.inf)
        if self._fairness:
            success_rate = self._success_counts / max(radio.slot_number, 1)
            self._weights[BONUS] = self._fairness * np.maximum(1 - success_rate / _TARGET_SUCCESS_RATE, 0)
        return self._weights

    def record_successes(self, success: np.ndarray) -> None:
        """Count a slot's successes (B, J)."""
        self._success_counts += success

"""The env runner of the D2D algorithms. It samples a batch of envs, keeps the rollout, and returns only gradients."""

import pickle
import time
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import ray
import torch
from gymnasium.spaces import Box, MultiDiscrete
from ray.rllib.evaluation.rollout_worker import RolloutWorker
from torch import Tensor

from d2d_env.batched import BatchedD2DEnv
from rllib_models.algorithms.internals import get_optimizer
from rllib_models.learning.advantages import Moments
from rllib_models.learning.learners import Learner
from rllib_models.learning.rollouts import RolloutStatistics, Sampler


class CellEnv(gymnasium.Env):
    """The spaces of one cell as a single agent, from which RLlib builds the policy. It is never stepped."""

    def __init__(self, config: dict[str, Any]) -> None:
        env = BatchedD2DEnv(1, **config["env"])
        space, repeats = env.observation_space, (env.num_pairs, 1)
        self.observation_space = Box(np.tile(space.low, repeats), np.tile(space.high, repeats))
        self.action_space = MultiDiscrete([env.scenario.num_actions] * env.num_pairs)


class RolloutSummary(NamedTuple):
    """A runner's report of one rollout."""

    statistics: RolloutStatistics
    moments: Moments
    duration_s: float
    node_id: str


class BatchedWorker(RolloutWorker):
    """The `env_runner_cls`. A remote instance receives the driver's weights with every call, so it is never stale."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        torch.set_num_threads(1)  # The networks are small, and the cores are better spent on more runners.
        # Once it has freed a block this large, glibc keeps smaller ones for reuse. That avoids page faults.
        np.empty(30 * 2**20, np.uint8)
        policy, settings = self.get_policy(), self.config.env_config["learner"]
        seed = self.config.seed, self.worker_index
        self.learner: Learner = policy.learner_class(policy.model, get_optimizer(policy), settings, *seed)
        env = BatchedD2DEnv(settings.num_envs, **self.config.env_config["env"])
        self.sampler = Sampler(env, seed, settings, self.config.env_config["ranges"])
        self._has_rollout = False

    @ray.method(enable_task_events=False)  # Ray would keep a record of each of the many calls.
    def collect_rollout(self, weights: np.ndarray | None, rollout_index: int, steps_done: int) -> RolloutSummary:
        """Collect a rollout and prepare its minibatches. `rollout_index` counts the run's rollouts."""
        start, learner = time.perf_counter(), self.learner
        if weights is not None:
            learner.set_weights(weights)
        # A user's function may draw from NumPy's global generator. This makes it reproducible, also after a resume.
        np.random.seed([self.config.seed, rollout_index, self.worker_index])  # noqa: NPY002
        rollout, statistics = self.sampler.collect_rollout(learner.model.actor, steps_done)
        moments, self._has_rollout = learner.prepare_batch(rollout, rollout_index), True
        node_id = ray.get_runtime_context().get_node_id() if self.worker_index else "driver"
        return RolloutSummary(statistics, moments, time.perf_counter() - start, node_id)

    def compute_gradient(self, update_index: int, moments: Moments, entropy_bonus: float) -> Tensor:
        """Compute the gradient of one minibatch of the last rollout."""
        return self.learner.compute_gradient(self.learner.get_minibatch(update_index), moments, entropy_bonus)

    @ray.method(enable_task_events=False)
    def compute_serialized_gradient(self, request: bytes) -> bytes | None:
        """Call `compute_gradient` for a remote driver. Returns None if this runner has restarted since the rollout.

        The request has the weights and the arguments, pickled once for all runners. Ray is fastest with bytes.
        """
        if not self._has_rollout:
            return None
        weights, *arguments = pickle.loads(request)
        self.learner.set_weights(weights)
        return self.compute_gradient(*arguments).numpy().tobytes()

    def get_replay_state(self) -> Any:
        """Return the state of this runner's replay buffer, if it has one."""
        return None if self.learner.replay is None else self.learner.replay.get_state()

    def set_replay_state(self, state: Any) -> None:
        """Restore a state from `get_replay_state`."""
        if self.learner.replay is not None:
            self.learner.replay.set_state(state)

"""The data-parallel training step of both D2D algorithms. Each runner keeps its rollout and sends only gradients.

Each update is one round of calls: the runners send the gradients of their minibatches, and the driver applies the mean.
That equals the step of one learner on the union of those minibatches.
"""

import math
import pickle
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from d2d_env.metrics import METRICS
from d2d_env.metrics.ratio import divide_or_nan
from rllib_models.algorithms import internals
from rllib_models.algorithms.runners import WithRunners
from rllib_models.algorithms.trainer import Weights
from rllib_models.algorithms.worker import BatchedWorker, RolloutSummary
from rllib_models.learning.advantages import Moments
from rllib_models.learning.replay import reshard_replay_buffers
from rllib_models.learning.rollouts import RolloutStatistics
from rllib_models.learning.scaling import compute_lr_factor

ROW = "row"
"""The key of the row of metrics in the result of `train`. It holds None if no runner delivered."""


class DataParallel(WithRunners):
    """A mixin that makes an `Algorithm` a `FineTunableTrainer`. Its env runner is `BatchedWorker`."""

    env_runner: BatchedWorker
    iteration: int
    train: Callable[[], dict[str, Any]]
    stop: Callable[[], None]

    anneal_factor = 1.0
    """The factor on the learning rate and the entropy bonus."""

    def train_iteration(self, progress: float) -> dict[str, float] | None:
        self.anneal_factor = 1 - progress if self.env_runner.learner.settings.anneal else 1
        return self.train()[ROW]

    def get_policy_weights(self) -> Weights:
        return {name: values.cpu().numpy() for name, values in self.env_runner.learner.model.actor.state_dict().items()}

    def set_policy_weights(self, weights: Weights) -> None:
        state = {name: torch.as_tensor(values) for name, values in weights.items()}
        self.env_runner.learner.model.actor.load_state_dict(state)

    def get_training_state(self) -> dict[str, Any]:
        replay = None if self.env_runner.learner.replay is None else self.runners.call("get_replay_state")
        return internals.get_training_state(self) | {"replay": replay}

    def set_training_state(self, state: dict[str, Any]) -> None:
        internals.set_training_state(self, state)
        if state["replay"]:
            self.runners.call_each("set_replay_state", zip(reshard_replay_buffers(state["replay"], len(self.runners))))

    def step(self) -> dict[str, Any]:
        """Run one iteration. RLlib's `step` would also call every runner for its metrics."""
        self.runners.restore_runners()
        return self.training_step()

    def training_step(self) -> dict[str, Any]:
        policy, start = self.env_runner.get_policy(), time.perf_counter()
        rollout_count = self.config.env_config["rollout_count"]
        rounds: list[list[RolloutSummary]] = []  # By rollout and runner.
        diagnostics, learn_s = [], 0.0
        for index in range(rollout_count):
            weights = self.env_runner.learner.get_weights() if self.runners.handles else None
            rollout_index = self.iteration * rollout_count + index
            summaries = self.runners.call("collect_rollout", weights, rollout_index, int(policy.global_timestep))
            learn_start, moments = time.perf_counter(), [summary.moments for summary in summaries]
            if not summaries or not (losses := self._run_updates(Moments.pool_parts(moments))):
                break
            learn_s += time.perf_counter() - learn_start
            policy.global_timestep += sum(summary.statistics.slot_count for summary in summaries)
            rounds.append(summaries)
            diagnostics += losses
        if not rounds:
            return {ROW: None}
        statistics = [summary.statistics for summaries in rounds for summary in summaries]
        row = {
            "steps": int(policy.global_timestep),
            **_aggregate_statistics(statistics),
            **dict(zip(self.env_runner.learner.loss_names, torch.stack(diagnostics).mean(dim=0).tolist(), strict=True)),
            "runners": len(rounds[-1]),
            "nodes": len({summary.node_id for summary in rounds[-1]}),
            "sample_s": sum(max(summary.duration_s for summary in summaries) for summaries in rounds),
            "learn_s": learn_s,
            "iteration_s": time.perf_counter() - start,
        }
        return {ROW: row}

    def _run_updates(self, moments: Moments) -> list[Tensor]:
        """Run the updates of one rollout while any runner is healthy. Returns each update's loss diagnostics."""
        learner, diagnostics = self.env_runner.learner, []
        for update_index in range(learner.num_updates):
            gradient = self._compute_mean_gradient(update_index, moments, self.anneal_factor * learner.settings.entropy)
            if gradient is None:
                break
            batch_scale = len(self.runners) * self.config.env_config["batch_scale"]
            learner.scale_lr(self.anneal_factor * compute_lr_factor(batch_scale))
            diagnostics.append(learner.apply_gradient(gradient))
        return diagnostics

    def _compute_mean_gradient(self, *arguments: Any) -> Tensor | None:
        if not self.runners.handles:
            return self.env_runner.compute_gradient(*arguments)
        weights = self.env_runner.learner.get_weights()
        responses = self.runners.call("compute_serialized_gradient", pickle.dumps((weights, *arguments)))
        gradients = [np.frombuffer(response, weights.dtype) for response in responses if response]
        return torch.from_numpy(np.mean(gradients, axis=0)) if gradients else None


def _aggregate_statistics(statistics: list[RolloutStatistics]) -> dict[str, float]:
    gain, reference_gain = np.sum([item.score_terms for item in statistics], axis=0)
    means = divide_or_nan(*np.sum([item.metric_terms for item in statistics], axis=0))
    score = gain / reference_gain if reference_gain > 0 else math.nan
    return {"score": score, **dict(zip(METRICS, means, strict=True))}

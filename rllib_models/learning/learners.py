"""The learners of PPO and the actor-critic, split at the points where runners synchronise.

Each runner's learner prepares that runner's rollout and computes the gradient of each minibatch. The driver's learner
applies the mean of those gradients. In one process, one learner does both.
"""

import math
import random
from abc import ABC, abstractmethod
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, parameters_to_vector

from rllib_models.learning.action_values import bin_power_levels
from rllib_models.learning.advantages import Moments, compute_discounts, compute_future_gae, compute_gae
from rllib_models.learning.expected_reward import (
    compute_critic_inputs,
    compute_expected_reward,
    compute_opportunity_cost,
)
from rllib_models.learning.losses import (
    ACLoss,
    Minibatch,
    PPOLoss,
    compute_ac_loss,
    compute_collision_cost,
    compute_ppo_loss,
)
from rllib_models.learning.replay import ArrayReplay
from rllib_models.learning.rollouts import Rollout, get_sequence_length
from rllib_models.learning.settings import ACSettings, LearnerSettings, PPOSettings

_VALUES_PER_PASS = 500_000  # Features that the critic takes at once on a CPU, so that they stay in cache.


class Learner[S: LearnerSettings](ABC):
    """Trains `model`, a module with an `actor` and a `critic`. `runner_index` is 0 for the driver."""

    loss_names: ClassVar[tuple[str, ...]]
    """The fields of the result of `compute_loss`."""
    replay: ArrayReplay | None = None

    def __init__(
        self, model: Any, optimizer: torch.optim.Optimizer, settings: S, seed: int, runner_index: int = 0
    ) -> None:
        self.model, self.optimizer, self.settings = model, optimizer, settings
        self._seed, self._runner_index = seed, runner_index
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._base_lrs = [group["lr"] for group in optimizer.param_groups]
        self._gamma = cast(float, settings.gamma)  # The run's config has resolved None.

    @property
    @abstractmethod
    def num_updates(self) -> int:
        """Gradient steps after each rollout."""

    @abstractmethod
    def prepare_batch(self, rollout: Rollout, rollout_index: int) -> Moments:
        """Prepare the minibatches of a rollout. Returns the moments of its advantages."""

    @abstractmethod
    def get_minibatch(self, update_index: int) -> Minibatch:
        """Return the rows of one update."""

    @abstractmethod
    def compute_loss(self, rows: Minibatch, moments: Moments, entropy_bonus: float) -> PPOLoss | ACLoss:
        """Compute the loss of a minibatch. `moments` are those of all runners' advantages."""

    def compute_gradient(self, rows: Minibatch, moments: Moments, entropy_bonus: float) -> Tensor:
        """Compute one vector that holds the gradient of the loss, followed by the values of `loss_names`."""
        loss = self.compute_loss(rows, moments, entropy_bonus)
        parts = torch.autograd.grad(loss.loss, self._parameters, materialize_grads=True)
        return torch.cat([part.detach().flatten() for part in (*parts, *loss)])

    def apply_gradient(self, gradient: Tensor) -> Tensor:
        """Apply a vector from `compute_gradient`, or a mean of several. Returns the values of `loss_names`."""
        sizes = [parameter.numel() for parameter in self._parameters]
        *parts, diagnostics = gradient.split([*sizes, len(self.loss_names)])
        for parameter, part in zip(self._parameters, parts, strict=True):
            parameter.grad = part.view_as(parameter)
        if self.settings.grad_clip:
            for group in self.optimizer.param_groups:
                clip_grad_norm_(group["params"], self.settings.grad_clip)
        self.optimizer.step()
        return diagnostics.clone()

    def scale_lr(self, factor: float) -> None:
        """Set the learning rates to a multiple of those in the settings."""
        for group, base_lr in zip(self.optimizer.param_groups, self._base_lrs, strict=True):
            group["lr"] = factor * base_lr

    def get_weights(self) -> np.ndarray:
        """Return the model's weights as one vector, which is far faster to send than a dict."""
        return parameters_to_vector(self.model.parameters()).detach().cpu().numpy()

    @torch.no_grad()
    def set_weights(self, weights: np.ndarray) -> None:
        """Load a vector from `get_weights`."""
        parameters = list(self.model.parameters())
        parts = torch.tensor(weights).split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.copy_(part.view_as(parameter))


class PPOLearner(Learner[PPOSettings]):
    """Passes `epochs` times over the last rollout's slots, in a new order each time."""

    loss_names = PPOLoss._fields

    @property
    def num_updates(self) -> int:
        settings = self.settings
        return settings.epochs * math.ceil(settings.num_envs * settings.rollout_slots / settings.minibatch_slots)

    def prepare_batch(self, rollout: Rollout, rollout_index: int) -> Moments:
        self.rollout, self._sequence_length = rollout, get_sequence_length(rollout.actor, self.settings)
        with torch.inference_mode():
            compute_columns = self._compute_exact_columns if self.settings.exact else self._compute_sampled_columns
            self.columns = {"actions": rollout.actions} | compute_columns(rollout)
        num_slots, num_envs = rollout.actions.shape[:2]
        sequence_count = num_slots // self._sequence_length * num_envs
        self._minibatch_indices = self._shuffle_sequences(sequence_count, rollout_index, rollout.obs.device)
        return Moments() if self.settings.exact else Moments.from_values(self.columns["advantages"])

    def get_minibatch(self, update_index: int) -> Minibatch:
        """Return whole sequences in time-major order."""
        rollout, sequences, length = self.rollout, self._minibatch_indices[update_index], self._sequence_length
        _, num_envs, num_pairs = rollout.actions.shape
        chunk, env = sequences // num_envs, sequences % num_envs
        slots = chunk * length + torch.arange(length, device=chunk.device)[:, None]
        rows = (slots * num_envs + env).flatten()
        batch = {name: values.flatten(0, 1).index_select(0, rows) for name, values in self.columns.items()}
        batch["features"] = rollout.features.flatten(2, 3).index_select(2, rows).flatten(2, 3)
        if rollout.action_values is not None:
            batch["action_values"] = rollout.action_values.flatten(1, 2).index_select(1, rows)
            batch["bin_starts"] = self._bin_starts
        if rollout.actor.keeps_network_state:
            batch["continuation_mask"] = rollout.continuation_mask[slots].repeat_interleave(num_pairs, dim=1)
            batch["state"] = rollout.states.flatten(0, 1).index_select(0, sequences).flatten(0, 1)
        return batch

    def compute_loss(self, rows: Minibatch, moments: Moments, entropy_bonus: float) -> PPOLoss:
        rows = {**rows, "advantages": moments.standardise_values(rows["advantages"])}
        return compute_ppo_loss(self.rollout.actor, self.model.critic, rows, self.settings, entropy_bonus)

    def _compute_sampled_columns(self, rollout: Rollout) -> dict[str, Tensor]:
        features, shape, settings = rollout.features, rollout.actions.shape, self.settings
        slots = _VALUES_PER_PASS // features[:, :, 0].numel() if features.is_cpu else shape[0]
        values = torch.cat([self.model.critic(part.flatten(2, 4)) for part in features.split(max(1, slots), dim=2)])
        last = {t: self.model.critic(part).reshape(shape[1:]) for t, part in rollout.last_features.items()}
        estimates, targets = compute_gae(rollout.rewards, values.reshape(shape), last, self._gamma, settings.gae_lambda)
        logp = rollout.actor.distribution(rollout.inputs).logp(rollout.actions)
        return {"logp": logp, "advantages": estimates, "value_targets": targets}

    def _compute_exact_columns(self, rollout: Rollout) -> dict[str, Tensor]:
        """Compute the exact gradient's columns. The advantages stay in the units of the reward that they add to."""
        actor, settings, values = rollout.actor, self.settings, rollout.action_values
        assert values is not None
        with torch.inference_mode(False):
            self._bin_starts = torch.tensor(bin_power_levels(actor.scenario).starts, device=values.device)
        policy, cost = actor.distribution(rollout.inputs), compute_collision_cost(actor, settings)
        expectation = compute_expected_reward(policy, values, self._bin_starts, rollout.active, cost)
        if cost is not None and settings.rival_weight:
            values.sub_(compute_opportunity_cost(expectation, values, rollout.active), alpha=settings.rival_weight)
            expectation = compute_expected_reward(policy, values, self._bin_starts, rollout.active, cost)
        uses_future_values = cost is not None and not actor.scenario.traffic
        mask = rollout.continuation_mask
        discounts = compute_discounts(mask, self._gamma)
        critic_inputs = compute_critic_inputs(expectation, values, discounts, uses_future_values)
        future_values = self.model.critic(critic_inputs)
        estimates = compute_future_gae(expectation.reward, future_values, mask, self._gamma, settings.gae_lambda)
        logp = policy.compute_channel_logp(rollout.actions)
        return {
            "logp": logp,
            "advantages": estimates,
            "value_targets": future_values + estimates,
            "critic_inputs": critic_inputs,
            "active": rollout.active,
        }

    def _shuffle_sequences(self, count: int, rollout_index: int, device: torch.device) -> list[Tensor]:
        """Draw the indices of the sequences in each update's minibatch."""
        # RandomState gives [a, b] and [a, b, 0] different streams, and the driver's is the former.
        row_rng = np.random.RandomState([self._seed, rollout_index, *filter(None, [self._runner_index])])
        # The same on every runner, so that their shorter last minibatches fall on the same update.
        order_rng = random.Random(f"{self._seed} {rollout_index}")
        indices, size, schedule = np.arange(count), self.settings.minibatch_slots // self._sequence_length, []
        for _ in range(self.settings.epochs):
            indices = row_rng.permutation(indices)
            minibatches = list(torch.from_numpy(indices).to(device).split(size))
            order_rng.shuffle(minibatches)
            schedule += minibatches
        return schedule


class ACLearner(Learner[ACSettings]):
    """Stores one-slot transitions, and learns from minibatches of its replay buffer. The model also has a `target`."""

    loss_names = ACLoss._fields
    replay: ArrayReplay

    def __init__(
        self, model: Any, optimizer: torch.optim.Optimizer, settings: ACSettings, seed: int, runner_index: int = 0
    ) -> None:
        super().__init__(model, optimizer, settings, seed, runner_index)
        self.replay = ArrayReplay(settings.replay_slots, [seed, runner_index], self._parameters[0].device)

    @property
    def num_updates(self) -> int:
        return self.settings.updates

    def prepare_batch(self, rollout: Rollout, rollout_index: int) -> Moments:
        columns = {
            "obs": rollout.obs,
            "actions": rollout.actions,
            "rewards": rollout.rewards,
            "new_obs": rollout.next_obs,
        }
        self.replay.add({name: values.flatten(0, 1) for name, values in columns.items()})
        return Moments()  # It standardises nothing.

    def get_minibatch(self, update_index: int) -> Minibatch:
        return self.replay.sample(self.settings.minibatch_slots)

    def compute_loss(self, rows: Minibatch, moments: Moments, entropy_bonus: float) -> ACLoss:
        model = self.model
        return compute_ac_loss(model.actor, model.critic, model.target, rows, self._gamma, entropy_bonus)

    @torch.no_grad()
    def apply_gradient(self, gradient: Tensor) -> Tensor:
        """Also update the target networks by Polyak averaging with `tau`."""
        diagnostics = super().apply_gradient(gradient)
        for target, online in zip(self.model.target.parameters(), self._parameters, strict=True):
            target.lerp_(online, self.settings.tau)
        return diagnostics

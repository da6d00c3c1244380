"""Collecting rollouts from a batch of envs. The axes are T slots, B envs and J pairs."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from d2d_env.batched import BatchedD2DEnv
from d2d_env.metrics import compute_slot_terms, select_reference
from rllib_models.actors.actor import Actor, Memory, Step
from rllib_models.learning.action_values import bin_power_levels, write_action_values
from rllib_models.learning.objective_weights import ObjectiveWeights
from rllib_models.learning.ranges import Range, draw_scenario
from rllib_models.learning.settings import LearnerSettings, PPOSettings

_SLOTS_PER_REFERENCE = 50
"""Solving the reference costs far more than a step, so the training score comes from one slot in this many."""


class Rollout(NamedTuple):
    """The data of one rollout. The tensors are on the actor's device."""

    actor: Actor  # For the scenario that was sampled
    obs: Tensor  # (T, B, J, ...)
    features: Tensor  # (G, F, T, B, ...) the network's inputs, including the filtered ones
    inputs: Tensor  # (T, B, J, n) of the distribution
    actions: Tensor  # (T, B, J)
    rewards: Tensor  # (T, B, J), scaled
    action_values: Tensor | None  # (K, T, B, J, I) of every action, scaled, for the exact gradient
    active: Tensor  # (T, B, J) 0 for a pair that was off air whatever it chose, else 1
    continuation_mask: Tensor  # (T,) 0 in an episode's first slot, else 1
    states: Tensor  # (sequences, B, J, I, size) the network's state before each sequence of slots, if it keeps one
    last_obs: dict[int, Tensor]  # The next observation, at truncations and at the rollout's last slot.
    last_features: dict[int, Tensor]  # Of those observations.
    infos: dict[str, np.ndarray]  # (T, B, ...) the simulator's values in each slot

    @property
    def next_obs(self) -> Tensor:
        """(T, B, J, ...) the observation after each slot, in the same episode."""
        next_obs = self.obs.roll(-1, dims=0)
        for t, obs in self.last_obs.items():
            next_obs[t] = obs
        return next_obs


class RolloutStatistics(NamedTuple):
    """The logged statistics of a rollout, from the env's unscaled rewards."""

    slot_count: int  # T·B
    metric_terms: np.ndarray  # (2, len(METRICS)) the numerators and denominators, summed over those slots.
    score_terms: np.ndarray  # The gain and the reference's gain, summed over the slots where that was solved.


def get_sequence_length(actor: Actor, settings: LearnerSettings) -> int:
    """Return the number of slots to unroll the gradient over. It divides `rollout_slots` and `minibatch_slots`."""
    if not (isinstance(settings, PPOSettings) and actor.keeps_network_state):
        return 1
    divisor = math.gcd(settings.rollout_slots, settings.minibatch_slots)
    return max(slots for slots in range(1, settings.unroll_slots + 1) if divisor % slots == 0)


class RolloutBuffer:
    """A rollout during collection."""

    def __init__(self, actor: Actor, env: BatchedD2DEnv, settings: LearnerSettings) -> None:
        self.device, self._actor, self._radio = actor.silent_logit.device, actor, env.radio
        self._sequence_length, self._reward_scale = get_sequence_length(actor, settings), settings.reward_scale or 1
        shape, channels = (settings.rollout_slots, env.num_envs, env.num_pairs), env.scenario.num_channels
        self.rewards, self.active, self._continuation_mask = np.empty(shape), np.ones(shape), np.ones(shape[0])
        self._obs = torch.empty(*shape, actor.obs_size, device=self.device)
        state_size = actor.state_size if actor.settings.memory else 0
        self._states = self._obs.new_zeros(shape[0] // self._sequence_length, *shape[1:], channels, state_size)
        exact = isinstance(settings, PPOSettings) and settings.exact
        self._levels = bin_power_levels(env.scenario).levels
        self._action_values = np.empty((len(self._levels), *shape, channels), np.float32) if exact else None
        self.infos: list[dict[str, np.ndarray]] = []
        self._inputs: list[Tensor] = []
        self._actions: list[Tensor] = []
        self._last_obs: dict[int, Tensor] = {}
        self._last_features: dict[int, Tensor] = {}

    def run_actor(self, t: int, obs: np.ndarray, memory: Memory) -> Step:
        """Pass slot t's observations through the actor."""
        self._obs[t], self._continuation_mask[t] = torch.from_numpy(obs), self._radio.slot_number > 0
        if t % self._sequence_length == 0 and memory.state is not None:
            self._states[t // self._sequence_length] = memory.state.unflatten(0, obs.shape[:2])
        step = self._actor.step(self._obs[t], memory)
        if t == 0:
            self._features = self._obs.new_empty(*step.features.shape[:2], len(self._obs), *step.features.shape[2:])
        self._features[:, :, t] = step.features
        self._inputs.append(step.inputs)
        return step

    def store_actions(self, t: int, sampled_actions: Tensor, objective_weights: ObjectiveWeights) -> np.ndarray:
        """Store the sampled actions and the value of every alternative. Returns the actions for the env."""
        radio, actions = self._radio, sampled_actions.cpu().numpy()
        self._actions.append(sampled_actions)
        if radio.off_air is not None:
            self.active[t] = ~radio.off_air
        if self._action_values is not None:
            weights, out = objective_weights.compute_weights(radio), self._action_values[:, t]
            write_action_values(radio, actions, self._levels, weights, self._reward_scale, out)
        return actions

    def store_last_obs(self, t: int, obs: np.ndarray, memory: Memory) -> None:
        """Store the observation after the last slot of an episode or of the rollout."""
        self._last_obs[t] = torch.tensor(obs, device=self.device)
        self._last_features[t] = self._actor.perceive(self._last_obs[t], memory.filter_state)[0]

    def build_rollout(self) -> Rollout:
        """Assemble the stored slots."""

        def to_device(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values.astype(np.float32, copy=False)).to(self.device)

        return Rollout(
            actor=self._actor,
            obs=self._obs,
            features=self._features.unflatten(3, (self._radio.num_envs, -1)),
            inputs=torch.stack(self._inputs),
            actions=torch.stack(self._actions),
            rewards=to_device(self.rewards * self._reward_scale),
            action_values=None if self._action_values is None else to_device(self._action_values),
            active=to_device(self.active),
            continuation_mask=to_device(self._continuation_mask),
            states=self._states,
            last_obs=self._last_obs,
            last_features=self._last_features,
            infos={key: np.stack([infos[key] for infos in self.infos]) for key in self.infos[0]},
        )


class Sampler:
    """Collects rollouts from `env`. Episodes continue from one rollout to the next.

    Samplers with different `seed` tuples sample different episodes. With `ranges`, each episode has its own scenario.
    """

    _obs: np.ndarray
    _memory: Memory
    _objective_weights: ObjectiveWeights
    _generator: torch.Generator

    def __init__(
        self, env: BatchedD2DEnv, seed: tuple[int, ...], settings: LearnerSettings, ranges: Mapping[str, Range] = {}
    ) -> None:
        self.env, self._seed, self._settings = env, seed, settings
        self._base_scenario, self._ranges = env.scenario, ranges
        self._seeded_at, self._episode_index = -1, 0

    def collect_rollout(self, actor: Actor, steps_done: int) -> tuple[Rollout, RolloutStatistics]:
        """Sample `rollout_slots` slots of every env. `steps_done` counts the run's steps, and seeds new episodes.

        Only the observations and the actions cross between the CPU and the actor's device in a slot.
        """
        if self._ranges:
            if self.env.radio.slot_number <= 0:
                rng = np.random.default_rng([*self._seed, steps_done])
                scenario = draw_scenario(self._base_scenario, self._ranges, rng)
                self.env = BatchedD2DEnv(self.env.num_envs, mean_field=actor.mean_field, **dict(scenario))
            actor = actor.on(self.env.scenario)
        env, num_slots, score_terms = self.env, self._settings.rollout_slots, np.zeros(2)
        with torch.inference_mode(), actor.network.freeze_weights():
            buffer = RolloutBuffer(actor, env, self._settings)
            for t in range(num_slots):
                if env.radio.slot_number <= 0:
                    self._start_episode(steps_done, buffer.device)
                step = buffer.run_actor(t, self._obs, self._memory)
                sampled_actions, self._memory = actor.distribution(step.inputs).sample(self._generator), step.memory
                # Before the actions are read, so that this overlaps with a GPU's work.
                scored_envs, reference_gain = self._solve_reference(num_slots // 2 - t)
                actions = buffer.store_actions(t, sampled_actions, self._objective_weights)
                self._obs, rewards, _, _, infos = env.step(actions)
                self._objective_weights.record_successes(infos["success"])
                if env.scenario.traffic:  # Max-weight's gain in one slot is uninformative, so log the delivery ratio.
                    score_terms += infos["delivered_bits"].sum(), infos["arrived_bits"].sum()
                else:
                    score_terms += infos["gain"][scored_envs].sum(), reference_gain
                if "final_obs" in infos or t == num_slots - 1:
                    buffer.store_last_obs(t, infos.pop("final_obs", self._obs), self._memory)
                buffer.rewards[t] = rewards
                buffer.infos.append(infos)
            rollout = buffer.build_rollout()
        metric_terms = compute_slot_terms(buffer.rewards, rollout.infos, buffer.active).sum(axis=(2, 3))
        return rollout, RolloutStatistics(num_slots * env.num_envs, metric_terms, score_terms)

    def _start_episode(self, steps_done: int, device: torch.device) -> None:
        """Reset the envs. The seed includes the step count, so a restart or a resumption repeats no episode."""
        self._seeded_at, self._episode_index = steps_done, (self._episode_index + 1) * (steps_done == self._seeded_at)
        rng = np.random.default_rng([*self._seed, steps_done, self._episode_index])
        env_seed, action_seed = rng.integers(2**40, 2**62, size=2).tolist()  # Above every test seed.
        self._obs = self.env.reset(env_seed)[0]
        self._memory, self._objective_weights = Memory(), ObjectiveWeights(self.env, self._settings)
        self._generator = torch.Generator(device).manual_seed(action_seed)

    def _solve_reference(self, offset: int) -> tuple[slice, float]:
        """Select the envs to score in this slot, and compute the reference's total gain in them."""
        env = self.env
        envs = slice(offset % _SLOTS_PER_REFERENCE, env.num_envs, _SLOTS_PER_REFERENCE)
        if env.scenario.traffic or envs.start >= env.num_envs:
            return envs, 0
        return envs, select_reference(env.scenario).solve(env.radio, envs).gain.sum()

"""RLlib's DQN on the newer API stack, with a replay buffer that is fast and is part of the checkpoint.

The network, exploration, loss and target updates are RLlib's own.
"""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.dqn import DQN, DQNConfig
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EPISODE_LEN_MEAN,
    EPISODE_RETURN_MEAN,
    LEARNER_RESULTS,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
    TD_ERROR_KEY,
)

from rllib_models.algorithms.dqn_policy import get_layer_keys
from rllib_models.algorithms.dqn_settings import DQNRunConfig
from rllib_models.algorithms.internals import (
    disable_automatic_sync,
    disable_object_store,
    is_component_requested,
    seed_first_episodes,
)
from rllib_models.algorithms.runners import WithRunners, apply_run_settings
from rllib_models.learning.replay import ArrayReplay

REPLAY = "array_replay"
LIFETIME_STEPS = (ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME)


class NoSamplesError(RuntimeError):
    """Every env runner timed out."""


class ReseedingEnvRunner(SingleAgentEnvRunner):
    """Gives every run, runner and resumption its own episodes.

    RLlib seeds an env with seed + runner + env index, so neighbouring seeds and runners would share most of theirs.
    """

    def sample(self, **kwargs: Any) -> Any:
        if self.config.seed is not None:
            entropy = [self.config.seed, self.worker_index or 0, int(self.num_env_steps_sampled_lifetime)]
            seed_first_episodes(self, int(np.random.default_rng(entropy).integers(2**62)))
        return super().sample(**kwargs)

    def collect_rollout(self) -> tuple[list[SingleAgentEpisode], dict]:
        """Return one round's episode fragments and their metrics."""
        try:
            return self.sample(), self.get_metrics()
        except RuntimeError as error:  # RLlib wraps the env's exception in one without a message.
            raise error.__cause__ or error from None


def extract_transitions(episode: SingleAgentEpisode) -> dict[str, np.ndarray]:
    """Convert an episode fragment to the columns that RLlib's DQN loss reads."""
    observations = np.asarray(episode.get_observations(), np.float32)
    terminated = np.zeros(len(episode), bool)
    terminated[-1:] = episode.is_terminated  # A truncated episode still bootstraps.
    return {
        Columns.OBS: observations[:-1],
        Columns.NEXT_OBS: observations[1:],
        Columns.ACTIONS: np.asarray(episode.get_actions(), np.int64),
        Columns.REWARDS: np.asarray(episode.get_rewards(), np.float32),
        Columns.TERMINATEDS: terminated,
    }


class ArrayDQN(WithRunners, DQN):
    """DQN that replays a whole round in one call to the learner."""

    def setup(self, config: DQNConfig) -> None:
        torch.set_num_threads(1)  # The matrix products are too small for threads.
        super().setup(config)
        self.replay = ArrayReplay(config.replay_buffer_config["capacity"], config.seed)
        self._sync_runners()

    @property
    def num_steps(self) -> int:
        """The env steps so far."""
        return int(self.metrics.peek(LIFETIME_STEPS, default=0))

    def train_iteration(self, progress: float) -> dict[str, float] | None:
        """Call `train` once. The schedules follow the step count, not `progress`. The loss is 0 during the warm-up."""
        try:
            results = self.train()
        except NoSamplesError:
            return None
        sampled, learned = results[ENV_RUNNER_RESULTS], results.get(LEARNER_RESULTS, {}).get(DEFAULT_MODULE_ID, {})
        return {
            "steps": self.num_steps,
            "episode_return": float(sampled.get(EPISODE_RETURN_MEAN, math.nan)),
            "episode_steps": float(sampled.get(EPISODE_LEN_MEAN, math.nan)),
            "loss": float(learned.get("total_loss", 0.0)),
            "mean_q": float(learned.get("qf_mean", math.nan)),
        }

    def restore_env_runners(self, env_runner_group: Any) -> list[int]:
        """RLlib calls this before each round. Its own would wait for every lost runner, each time."""
        if self.runners.restore_runners():
            self._sync_runners()
        return []

    def training_step(self) -> None:
        rollouts = self.runners.call("collect_rollout")
        if not rollouts:
            raise NoSamplesError(f"no env runner returned a sample within {self.config.sample_timeout_s} s")
        episodes = [episode for fragments, _ in rollouts for episode in fragments]
        self.metrics.aggregate([metrics for _, metrics in rollouts], key=ENV_RUNNER_RESULTS)
        for episode in episodes:
            self.replay.add(extract_transitions(episode))
        self._update_learner(sum(map(len, episodes)))
        self._sync_runners()

    def _update_learner(self, num_new_steps: int) -> None:
        config, steps = self.config, self.num_steps
        batch_size = config.train_batch_size_per_learner
        updates_per_step = config.training_intensity / batch_size
        num_updates = int(steps * updates_per_step) - int((steps - num_new_steps) * updates_per_step)
        if steps < config.num_steps_sampled_before_learning_starts or not num_updates:
            return
        ones = np.ones(num_updates * batch_size, np.float32)
        rows = {name: values.numpy() for name, values in self.replay.sample(len(ones)).items()}
        batch = SampleBatch(rows, weights=ones, n_step=ones)
        batch[Columns.REWARDS] *= config.replay_buffer_config["reward_scale"]
        results = self.learner_group.update(
            batch=MultiAgentBatch({DEFAULT_MODULE_ID: batch}, len(batch)),
            timesteps={NUM_ENV_STEPS_SAMPLED_LIFETIME: steps},
            minibatch_size=batch_size,
            num_total_minibatches=num_updates,
        )
        for result in results:
            del result[DEFAULT_MODULE_ID][TD_ERROR_KEY]  # Per transition; only prioritised replay needs it.
        self.metrics.aggregate(results, key=LEARNER_RESULTS)

    def _sync_runners(self) -> None:
        """Send the weights, and the step count that sets epsilon.

        RLlib sends the two separately and drops one while the other is pending, which leaves a remote runner stale.
        """
        learner = self.learner_group.get_state(f"{COMPONENT_LEARNER}/{COMPONENT_RL_MODULE}", inference_only=True)
        state = {
            COMPONENT_RL_MODULE: learner[COMPONENT_LEARNER][COMPONENT_RL_MODULE],
            NUM_ENV_STEPS_SAMPLED_LIFETIME: self.num_steps,
        }
        self.env_runner.set_state(state)
        if self.runners.handles:
            self.runners.call("set_state", state)

    # On this stack RLlib leaves the buffer out of a checkpoint, whatever `store_buffer_in_checkpoints` says.
    def get_state(self, components: Any = None, *, not_components: Any = None, **kwargs: Any) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if is_component_requested(self, REPLAY, components, not_components):
            state[REPLAY] = self.replay.get_state()
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        with disable_object_store():  # `_sync_runners` sends the state to remote runners.
            super().set_state(state)
        if REPLAY in state:
            self.replay.set_state(state[REPLAY])
        self._sync_runners()

    def get_training_state(self) -> dict[str, Any]:
        return self.get_state()

    def set_training_state(self, state: dict[str, Any]) -> None:
        self.set_state(state)

    def get_policy_weights(self) -> dict[str, np.ndarray]:
        """Return the layers from the observation to the advantages, which determine the greedy action."""
        state = self.learner_group.get_weights()[DEFAULT_MODULE_ID]
        tensors = [
            value for part in ("encoder.net.", "af.net.") for name, value in state.items() if name.startswith(part)
        ]
        return {get_layer_keys(i // 2)[i % 2]: np.array(value) for i, value in enumerate(tensors)}


def build_dqn(config: DQNRunConfig, env_id: str, env_settings: Mapping[str, Any]) -> ArrayDQN:
    """Build DQN for the registered Gymnasium env `env_id`, whose keywords are `env_settings`."""
    # RLlib warns before it applies its own log_level, and about its own use of a deprecated class.
    for logger_name in "ray.rllib", "ray._common.deprecation":
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    network, dqn = config.network, config.dqn
    updates_per_round = dqn.num_envs * dqn.rollout_steps * (config.num_env_runners or 1) * dqn.updates_per_step
    rllib_config = disable_automatic_sync(
        DQNConfig(algo_class=ArrayDQN)
        .environment(env_id, env_config=dict(env_settings))
        .learners(num_gpus_per_learner=config.num_gpus)
        .env_runners(
            env_runner_cls=ReseedingEnvRunner,
            num_envs_per_env_runner=dqn.num_envs,
            rollout_fragment_length=dqn.rollout_steps,
        )
        .rl_module(
            model_config=DefaultModelConfig(
                fcnet_hiddens=list(network.hidden), fcnet_activation="relu", head_fcnet_hiddens=[]
            )
        )
        .training(
            dueling=network.dueling,
            double_q=dqn.double_q,
            td_error_loss_fn=dqn.loss,
            gamma=dqn.gamma,
            grad_clip=dqn.grad_clip,
            lr=[[0, dqn.lr], [dqn.anneal_steps, dqn.final_lr]],
            epsilon=[[0, dqn.epsilon], [dqn.anneal_steps, dqn.final_epsilon]],
            train_batch_size_per_learner=dqn.batch_size,
            training_intensity=dqn.updates_per_step * dqn.batch_size,
            num_steps_sampled_before_learning_starts=dqn.warmup_steps,
            replay_buffer_config={
                "type": "EpisodeReplayBuffer",
                "capacity": dqn.replay_capacity,
                "reward_scale": dqn.reward_scale,
                "no_local_replay_buffer": True,
            },
            # The learner updates the target network once per round, so tau compounds over the round's gradient steps.
            target_network_update_freq=0,
            tau=1 - (1 - dqn.tau) ** max(1.0, updates_per_round),
        )
        .reporting(min_sample_timesteps_per_iteration=dqn.steps_per_iteration, metrics_num_episodes_for_smoothing=16)
    )
    return apply_run_settings(rllib_config, config).build_algo()

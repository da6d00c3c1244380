"""The two D2D algorithms, PPO and actor-critic, and their construction from a run's config."""

import copy
import math
import sys
from typing import Any

import torch
from gymnasium.spaces import Space
from ray import cloudpickle
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.ppo.ppo_torch_policy import PPOTorchPolicy
from ray.rllib.policy.torch_policy_v2 import TorchPolicyV2
from torch import nn

from d2d_env.core.plugins import load_function
from d2d_env.scenario import Scenario
from rllib_models.actors.critics import ActionCritic
from rllib_models.algorithms import internals
from rllib_models.algorithms.config import D2DConfig
from rllib_models.algorithms.model_v2 import DISTRIBUTION_NAME, MODEL_NAME, D2DModel, register_model
from rllib_models.algorithms.parallel import DataParallel
from rllib_models.algorithms.runners import apply_run_settings
from rllib_models.algorithms.worker import BatchedWorker, CellEnv
from rllib_models.learning.learners import ACLearner, PPOLearner
from rllib_models.learning.scaling import count_rollouts
from rllib_models.learning.settings import ACSettings, LearnerSettings, PPOSettings


class BatchedPPOPolicy(internals.WithoutDummyBatch, PPOTorchPolicy):
    """Holds the model and the optimiser. Its learner has RLlib's loss, without RLlib's cost for each minibatch."""

    learner_class = PPOLearner

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.model.parameters(), lr=self.config["lr"], fused=True)


class BatchedPPO(DataParallel, PPO):
    """PPO with `BatchedPPOPolicy`. Its learner reads `PPOSettings`, and none of RLlib's PPO settings."""

    @classmethod
    def get_default_policy_class(cls, config: PPOConfig) -> type:
        return BatchedPPOPolicy


class ActorCriticModel(D2DModel):
    """The actor with Q(s, a, ā) as its critic, and a target copy of each."""

    critic_class = ActionCritic
    critic: ActionCritic

    def __init__(self, obs_space: Space, action_space: Space, *args: Any, **settings: Any) -> None:
        super().__init__(obs_space, action_space, *args, **settings)
        self.target = copy.deepcopy(nn.ModuleDict({"actor": self.actor, "critic": self.critic})).requires_grad_(False)


class ACPolicy(TorchPolicyV2):
    """Holds the model and the optimiser."""

    learner_class = ACLearner

    def optimizer(self) -> torch.optim.Optimizer:
        critic = {"params": self.model.critic.parameters(), "lr": self.config["env_config"]["learner"].critic_lr}
        return torch.optim.Adam([{"params": self.model.actor.parameters()}, critic], self.config["lr"], fused=True)


class ActorCritic(DataParallel, Algorithm):
    """The actor-critic of Ye et al., with `ACPolicy`. With the mean action it is their Algorithm 1."""

    @classmethod
    def get_default_config(cls) -> AlgorithmConfig:
        return AlgorithmConfig(cls).env_runners(exploration_config={"type": "StochasticSampling"})

    @classmethod
    def get_default_policy_class(cls, config: AlgorithmConfig) -> type:
        return ACPolicy


def _load_and_register_by_value(name: str) -> Any:
    """Load the user's function or class, and have its module pickled by value for the runners."""
    function = load_function(name)
    if module := sys.modules.get(name.rpartition(":")[0]):
        cloudpickle.register_pickle_by_value(module)
    return function


def _serialize_scenario(scenario: Scenario) -> dict[str, Any]:
    """Return the env's keywords, with the user's functions in place of their names."""
    functions = {key: _load_and_register_by_value(name) for key, name in scenario.imports.items()}
    return {**dict(scenario), **functions, "action_mode": "flat"}


def _choose_reward_scale(env: Scenario) -> float:
    """Choose a factor that scales a built-in reward to about 1."""
    if env.reward == "paper":  # Equation 6 pays each pair the rates of all CUs, about 6 bit/s/Hz each.
        return 1 / (6 * max(env.cus_per_channel, 1) * env.num_channels)
    return 2 / max(env.delivery_reward, 10) if env.reward == "queue" else 0.2


def _resolve_runner_settings(config: D2DConfig, rollout_count: int) -> LearnerSettings:
    """Resolve the settings of one runner's sampler and learner for one rollout."""
    learner, batch_scale = config.learner, config.batch_scale
    changes = {
        "num_envs": batch_scale * learner.num_envs,
        "minibatch_slots": batch_scale * learner.minibatch_slots,
        "rollout_slots": learner.rollout_slots // rollout_count,
        "reward_scale": learner.reward_scale or _choose_reward_scale(config.env),
        "gamma": config.gamma,
    }
    if isinstance(learner, PPOSettings):
        changes["exact"] = config.exact
    if isinstance(learner, ACSettings):
        # The buffer is sharded, so that a checkpoint stays small. Each runner keeps at least an iteration's slots.
        min_slots = batch_scale * min(learner.num_envs * learner.rollout_slots, learner.replay_slots)
        changes["replay_slots"] = max(math.ceil(learner.replay_slots / (config.num_env_runners or 1)), min_slots)
        changes["updates"] = learner.updates // rollout_count
    return learner.model_copy(update=changes)


def build_rllib_config(config: D2DConfig) -> AlgorithmConfig:
    """Build the RLlib config of a run."""
    register_model()
    rollout_count = count_rollouts(config.learner, (config.num_env_runners or 1) * config.batch_scale)
    env, actor = _serialize_scenario(config.env), config.actor
    if isinstance(actor.network, str):
        actor = actor.model_copy(update={"network": _load_and_register_by_value(actor.network)})
    model = {"env": env, "actor": actor, "critic": config.critic, "central_critic": config.exact}
    model["mean_field"] = config.mean_field
    env_config = {
        "env": {**env, "mean_field": config.mean_field},
        "learner": _resolve_runner_settings(config, rollout_count),
        "rollout_count": rollout_count,
        "batch_scale": config.batch_scale,
        "ranges": config.ranges,
    }
    is_ppo = isinstance(config.learner, PPOSettings)
    rllib_config = (
        (PPOConfig(BatchedPPO) if is_ppo else ActorCritic.get_default_config())
        .training(model={"custom_model": MODEL_NAME if is_ppo else ActorCriticModel})
        .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        .environment(CellEnv, env_config=env_config, disable_env_checking=True)
        .env_runners(env_runner_cls=BatchedWorker)
        .training(model={"custom_model_config": model, "custom_action_dist": DISTRIBUTION_NAME}, lr=config.learner.lr)
        .update_from_dict({"simple_optimizer": True})
        .resources(num_gpus=config.num_gpus)
    )
    return apply_run_settings(internals.disable_preprocessors(rllib_config), config)


def build_algorithm(config: D2DConfig) -> DataParallel:
    """Build the algorithm and wait for its runners, so that their start does not count as training time."""
    algorithm = build_rllib_config(config).build_algo()
    algorithm.runners.wait_for_start()
    return algorithm

"""D2D runs and policies with random weights, made without Ray."""

import torch

from d2d_env.observations import get_observation_size
from rllib_models.actors.actor import Actor
from rllib_models.training.config import build_task
from rllib_models.training.run_directory import RunDirectory

POPULATION = {"event_driven": False, "features": "decibels"}
"""The population-coded actor, with no memory."""


def make_task_and_weights(env=None, **actor_settings):
    """Add noise to every parameter, so that no two pairs, features or outputs have equal weights."""
    task = build_task({"mean_field": True, "env": env or {}, "actor": actor_settings, "ppo": {"num_envs": 1}})
    scenario = task.config.env
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        actor = Actor(scenario, task.config.actor, get_observation_size(scenario, True), True)
        return task, {name: (w + 0.15 * torch.randn_like(w)).numpy() for name, w in actor.state_dict().items()}


def make_untrained_policy(env=None, **actor_settings):
    task, weights = make_task_and_weights(env, **actor_settings)
    return task.load_policy(weights)


def make_untrained_run(path, env=None, **actor_settings):
    task, weights = make_task_and_weights(env, **actor_settings)
    path.mkdir(parents=True)
    RunDirectory(path).write_checkpoint({"row": {"steps": 0, "elapsed_s": 0}, "metrics": {}}, weights, task)
    return path

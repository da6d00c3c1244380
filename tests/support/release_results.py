"""Seeded evaluations, decisions and training runs, through the documented interface only.

tests/stored/3-results.npz holds what commit a7dec68 returned for each case.
"""

import csv
from functools import partial

import safetensors.numpy

from d2d_env import Scenario
from d2d_env.baselines import baselines_for
from d2d_env.metrics import evaluate
from rllib_models import load_policy
from rllib_models.cli import main

SMALL = {"num_channels": 4, "num_pairs": 6}
SCENARIOS = {
    "default": {},
    "paper": {"preset": "paper"},
    "errors": SMALL | {"csi_error_db": 2, "csi_delay_slots": 1, "fading": "jakes"},
    "sharing": SMALL | {"access": "sharing", "snr_gap_db": 3, "power_levels": "db", "mobility": True},
    "cells": SMALL | {"access": "sharing", "num_base_stations": 3, "observation": "reports"},
    "adhoc": {"preset": "adhoc", "num_pairs": 12},
    "multicell": {"preset": "multicell", "num_base_stations": 2, "num_pairs": 6, "num_channels": 2},
    "traffic": SMALL | {"traffic": {"packets_per_s": 400, "deadline_s": 0.05}},
}
RUNS = {
    "event": ["--mean-field"],
    "mlp": ["--actor", "mlp", "--set", "ppo.exact=false", "ppo.epochs=2"],
    "population": ["--set", "actor.event_driven=false", "actor.features=decibels", "env.access=sharing"],
    "actor_critic": ["--algo", "ac", "--mean-field", "--set", "env.preset=paper", "ac.updates=2"],
}


def evaluate_baselines(name, directory):
    """Each baseline's gain, reward and sum rate. With traffic, only those of the decentralised ones."""
    scenario = Scenario.parse(SCENARIOS[name] | {"max_cycles": 8})
    baselines = {key: one for key, one in baselines_for(scenario).items() if not (scenario.traffic and one.central)}
    results = evaluate(baselines, scenario, 2)
    keys = baselines if scenario.traffic else results
    return {key: [results[key][metric] for metric in ("gain", "reward", "d2d_rate")] for key in keys}


def record_decisions(name, directory):
    """The sampled actions of the shipped policy in two episodes, and the rewards that they earn."""
    policy = load_policy("builtin:general")
    env, actions, rewards = policy.make_env(max_cycles=8, **SCENARIOS[name]), [], []
    for seed in 5, None:
        observations, _ = env.reset(seed=seed)
        while env.agents:
            chosen = policy(observations)
            observations, earned, *_ = env.step(chosen)
            actions.append(list(chosen.values()))
            rewards.append(list(earned.values()))
    return {"actions": actions, "rewards": rewards}


def record_training(name, directory):
    """The metrics of three iterations, and the final weights."""
    section = "ac" if "ac" in RUNS[name] else "ppo"
    settings = [f"{section}.{one}" for one in ("num_envs=4", "rollout_slots=10", "minibatch_slots=20")]
    settings += ["env.num_channels=4", "env.num_pairs=3", "env.max_cycles=10", "eval_episodes=1"]
    flags = ["--seed=7", "--steps=120", "--num-env-runners=0", f"--out={directory / name}"]
    assert main(["train", *RUNS[name], *flags, "--set", *settings]) == 0
    with open(directory / name / "metrics.csv", newline="") as file:
        metrics = [[float(row[key]) for key in ("steps", "gain", "reward", "loss")] for row in csv.DictReader(file)]
    return {"metrics": metrics, **safetensors.numpy.load_file(directory / name / "weights.safetensors")}


CASES = {
    **{f"baselines/{name}": partial(evaluate_baselines, name) for name in SCENARIOS},
    **{f"decisions/{name}": partial(record_decisions, name) for name in SCENARIOS if name != "paper"},
    **{f"training/{name}": partial(record_training, name) for name in RUNS},
}

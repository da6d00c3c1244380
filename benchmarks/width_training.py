"""The training side, on a small and a large case: python benchmarks/width_training.py"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import describe_machine, print_table, time_interleaved

from d2d_env import BatchedD2DEnv
from d2d_env.metrics import run_episodes
from rllib_models.training.config import apply_changes, build_task

SIZES = {"(30, 10)": {}, "(100, 100)": {"env.num_channels": 100, "env.num_pairs": 100}}
EXAMPLES = Path(__file__).parents[1] / "examples" / "networks.py"
LEARNERS = {
    "PPO": {},
    "PPO, plain": {"ppo.exact": False},
    "PPO, population-coded": {"actor.event_driven": False},
    "PPO, the GRU example": {"actor.network": f"{EXAMPLES}:GRU"},
    "PPO, the attention example": {"actor.network": f"{EXAMPLES}:Attention"},
    "PPO, MLP": {"actor.kind": "mlp"},
    "PPO, L = 900": {"env.num_power_levels": 900},
    "PPO, a network per pair": {"actor.shared": False},
    "PPO, mobility": {"env.mobility": True},
    "PPO, sharing": {"env.access": "sharing"},
    "AC": {"algo": "ac"},
}
SLOTS = 400


def build_cases(size: dict[str, Any]) -> dict[str, tuple[Callable[[], object], int]]:
    """Return each case's callable, and the number of slots that it covers."""
    cases: dict[str, tuple[Callable[[], object], int]] = {}
    batch = {"num_envs": SLOTS // 25, "rollout_slots": 25}
    base = {"mean_field": True, "ppo": batch, "ac": batch | {"updates": 4, "replay_slots": SLOTS}}
    for name, changes in LEARNERS.items():
        task = build_task(apply_changes(base, size | changes))
        algorithm = task.build_algorithm()
        cases[name] = partial(algorithm.train_iteration, 0), SLOTS
        if not changes:
            policy = task.load_policy(algorithm.get_policy_weights())
    env = BatchedD2DEnv(1, mean_field=True, **dict(policy.scenario))
    obs, state, rng = env.reset(0)[0], policy.get_initial_state(1), np.random.default_rng(0)
    return cases | {
        "Evaluating a policy": (partial(run_episodes, policy.contender(), policy.scenario, range(10)), 1000),
        "`compute_actions`, every pair decides": (partial(policy.compute_actions, obs, state, rng), 1),
    }


if __name__ == "__main__":
    print(describe_machine(), "\n")
    columns = []
    for size in SIZES.values():
        cases = build_cases(size)
        times = time_interleaved({name: call for name, (call, _) in cases.items()}, repeats=3)
        columns.append([times[name].divide_by(slots) for name, (_, slots) in cases.items()])
    command = [sys.executable, Path(__file__).parents[1] / "train_rllib.py", "--help"]
    help_times = time_interleaved(
        {"help": partial(subprocess.run, command, check=True, capture_output=True)}, sample_s=0
    )
    print_table(
        ["Per slot, at (I, J)", *SIZES], [*zip(cases, *columns, strict=True), ["`--help`", help_times["help"], ""]]
    )

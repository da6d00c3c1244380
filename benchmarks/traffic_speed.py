"""What traffic and imperfect measurements add to a step of the batched env, resets included.

python benchmarks/traffic_speed.py
"""

import time

import numpy as np
from timing import describe_machine, print_table, time_interleaved

from d2d_env import BatchedD2DEnv

NETWORKS = {
    "Default cell, 256 envs": {"num_envs": 256},
    "`dense`, 16 envs": {"num_envs": 16, "access": "sharing", "num_pairs": 100, "num_channels": 20},
    "`multicell`, 64 envs": {"num_envs": 64, "preset": "multicell"},
}
ADDITIONS = {
    "Light traffic": {"traffic": {"packets_per_s": 50, "deadline_s": 0.1}},
    "Heavy traffic": {"traffic": {"packets_per_s": 3000, "deadline_s": 0.1}},
    "Error and delay": {"csi_error_db": 3, "csi_delay_slots": 1},
}


def make_episode(**settings):
    """A function that plays one episode of random actions."""
    env = BatchedD2DEnv(**settings)
    env.reset(seed=0)
    shape = env.scenario.max_cycles, env.num_envs, env.num_pairs
    actions = np.random.default_rng(0).integers(env.scenario.num_actions, size=shape)

    def run_episode():
        for slot in actions:
            env.step(slot)

    return run_episode


def measure_row(settings):
    """A plain step's time, and what each addition adds to it."""
    cases = {name: make_episode(**settings, **more) for name, more in ({"plain": {}} | ADDITIONS).items()}
    times = time_interleaved(cases, repeats=15, clock=time.process_time)
    return [
        times["plain"].divide_by(100),
        *(f"{times[name].compute_ratio(times['plain']) - 1:+.0%}" for name in ADDITIONS),
    ]


if __name__ == "__main__":
    print(describe_machine())
    print_table(["", "Plain step", *ADDITIONS], ([name, *measure_row(settings)] for name, settings in NETWORKS.items()))

"""The other networks beside NumPy, and how their cost grows, on one thread: python benchmarks/env_networks.py"""

import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from episodes import draw_random_actions, make_array_episode
from numpy_networks import NumPyNetworks
from timing import describe_machine, format_duration, print_table, time_interleaved

from d2d_env import BatchedD2DEnv

CASES: dict[str, tuple[int, dict[str, Any]]] = {
    "`adhoc`": (64, {"preset": "adhoc"}),
    "`adhoc`, 200 links": (8, {"preset": "adhoc", "num_pairs": 200, "square_side_m": 1000}),
    "`multicell`": (64, {"preset": "multicell"}),
    "`multicell`: 10, 50, 10": (
        16,
        {"preset": "multicell", "num_base_stations": 10, "num_pairs": 50, "num_channels": 10},
    ),
}


def check_peer_agreement(settings: dict[str, Any]) -> None:
    """Without fading, both must give the same."""
    env = BatchedD2DEnv(2, **settings | {"fading": False})
    env.reset(0)
    actions = draw_random_actions(env.scenario, 2)[0]
    (obs, rewards, *_), (their_obs, their_rewards) = env.step(actions), NumPyNetworks(env).step(actions)
    np.testing.assert_allclose(their_rewards, rewards, atol=1e-3)
    assert np.isclose(their_obs, obs, atol=1e-4).mean() > 0.999  # Near ties may rank differently.


def make_numpy_episode(env: BatchedD2DEnv, slots: np.ndarray) -> Callable[[], None]:
    peer = NumPyNetworks(env)

    def run_episode() -> None:
        for actions in slots:
            peer.step(actions)

    return run_episode


def print_ratios() -> None:
    """Each side has the better of two batch sizes."""
    np.empty(30 * 2**20, np.uint8)  # After freeing this, glibc reuses memory, which spares NumPy its page faults.
    rows = []
    for name, (num_envs, settings) in CASES.items():
        check_peer_agreement(settings)
        cases = {}
        for size in num_envs // 4, num_envs:
            env = BatchedD2DEnv(size, **settings)
            slots = draw_random_actions(env.scenario, size)
            cases |= {("ours", size): make_array_episode(env, slots), ("theirs", size): make_numpy_episode(env, slots)}
        times = {
            key: timing.divide_by(key[1] * len(slots)) for key, timing in time_interleaved(cases, repeats=5).items()
        }
        ours, theirs = (
            min((timing for key, timing in times.items() if key[0] == side), key=lambda timing: timing.median_s)
            for side in ("ours", "theirs")
        )
        rows.append([name, ours, theirs, f"{theirs.compute_ratio(ours):.1f}×"])
    print_table(["A slot of one env", "d2d-env", "NumPy", "Speed-up"], rows)


def print_growth() -> None:
    rows = []
    for sites, pairs in (7, 70), (7, 250), (19, 500), (19, 1000), (37, 3000):
        tracemalloc.start()
        env = BatchedD2DEnv(num_base_stations=sites, num_pairs=pairs, access="sharing", max_cycles=20)
        run_episode = make_array_episode(env, draw_random_actions(env.scenario, 1))
        run_episode()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        slot, gains = time_interleaved({0: run_episode}, repeats=3)[0].divide_by(20), env.scenario.num_links
        rows.append(
            [f"{sites}, {pairs}", f"{gains:,}", slot, format_duration(slot.median_s / gains), f"{peak / 1e6:.0f} MB"]
        )
    print_table(["Cells, pairs", "Gains", "Slot", "Per gain", "Peak memory"], rows)


if __name__ == "__main__":
    print(describe_machine(), "\n")
    print_ratios()
    print_growth()

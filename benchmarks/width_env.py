"""Every way to use the D2D cell, each on a small and a large case, on one thread: python benchmarks/width_env.py"""

import subprocess
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import supersuit
from episodes import draw_random_actions, make_array_episode, make_batched_episode, make_parallel_episode
from timing import describe_machine, format_duration, print_table, time_interleaved

from d2d_env import BatchedD2DEnv, MeanActionWrapper, Scenario, d2d_v0
from d2d_env.baselines import BASELINES
from d2d_env.baselines.optimum import solve_optimum
from d2d_env.metrics import evaluate

SLOTS, COPIES = 20, 4
SIZES = {(30, 10): 64, (100, 100): 4}  # (I, J): cells in a batch
FIRST_STEP = "from d2d_env import d2d_v0; e = d2d_v0.parallel_env(); e.reset(); e.step(dict.fromkeys(e.agents, 0))"

Case = tuple[Callable[[], object], int]  # A callable, and how many things one call does.


def make_aec_episode(**settings: Any) -> Callable[[], None]:
    env = d2d_v0.env(**settings)
    actions = draw_random_actions(env.unwrapped.scenario).ravel().tolist()

    def run_episode() -> None:
        env.reset()
        remaining = iter(actions)
        for _ in env.agent_iter():
            env.last()
            env.step(next(remaining, None))

    return run_episode


def make_supersuit_episode(**settings: Any) -> Callable[[], None]:
    env = d2d_v0.parallel_env(**settings)
    vector = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(env), COPIES)
    return make_array_episode(vector, draw_random_actions(env.scenario, COPIES).reshape(SLOTS, -1))


def build_cases(num_envs: int, **cell: Any) -> dict[str, Case]:
    """Each path, per cell. Slots include their share of a reset."""
    env, batch = d2d_v0.parallel_env(render_mode="rgb_array", **cell), BatchedD2DEnv(num_envs, **cell)
    env.reset(seed=0)
    env.step(dict(zip(env.agents, draw_random_actions(env.scenario)[0], strict=True)))
    batch.reset(seed=0)

    def batched(**options: Any) -> Case:
        return make_batched_episode(num_envs, **cell, **options), SLOTS * num_envs

    return {
        "PettingZoo: build": (partial(d2d_v0.parallel_env, **cell), 1),
        "PettingZoo: reset with the wrapper": (MeanActionWrapper(d2d_v0.parallel_env(**cell)).reset, 1),
        "PettingZoo: slot with the wrapper": (
            make_parallel_episode(MeanActionWrapper(d2d_v0.parallel_env(**cell))),
            SLOTS,
        ),
        "PettingZoo: one frame": (env.render, 1),
        "AEC form: slot": (make_aec_episode(**cell), SLOTS),
        "SuperSuit's vector env: slot": (make_supersuit_episode(**cell), SLOTS * COPIES),
        "Batched: slot": batched(),
        "Batched: slot, L = 900": batched(num_power_levels=900),
        "Batched: slot, sharing": batched(access="sharing"),
        "Optimum of a slot": (partial(solve_optimum, batch.radio), num_envs),
        "Evaluation of all baselines: slot": (
            partial(evaluate, BASELINES, Scenario.parse(cell), num_envs),
            SLOTS * num_envs,
        ),
    }


def print_paths() -> None:
    columns = []
    for (channels, pairs), num_envs in SIZES.items():
        paths = build_cases(num_envs, num_channels=channels, num_pairs=pairs, max_cycles=SLOTS)
        calls = time_interleaved({name: case for name, (case, _) in paths.items()}, repeats=5, sample_s=0.02)
        columns.append([calls[name].divide_by(count) for name, (_, count) in paths.items()])
    print(f"Per cell, in episodes of {SLOTS} slots: median ± half the IQR. {describe_machine()}.\n")
    print_table(["Path", *(f"I = {i}, J = {j}" for i, j in SIZES)], list(zip(paths, *columns, strict=True)))


def print_growth() -> None:
    rows = []
    for size in (30, 100, 300, 1000):
        tracemalloc.start()
        env = d2d_v0.parallel_env(num_channels=size, num_pairs=size, max_cycles=SLOTS)
        run_episode = make_parallel_episode(MeanActionWrapper(env))
        run_episode()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        env.reset(seed=0)
        solve = partial(solve_optimum, env.radio)
        episode, best = time_interleaved({"episode": run_episode, "optimum": solve}, repeats=3, sample_s=0.02).values()
        slot, area = episode.divide_by(SLOTS), size * size
        rows.append(
            [size, slot, format_duration(slot.median_s / area), f"{peak / 1e6:.2f} MB", f"{peak / area:.0f} B", best]
        )
    print_table(["I = J", "Slot with the wrapper", "Per J×I", "Peak memory", "Per J×I", "Optimum"], rows)


def print_first_step() -> None:
    start = partial(subprocess.run, [sys.executable, "-c", FIRST_STEP], check=True)
    timing = time_interleaved({0: start}, repeats=3, sample_s=0)[0]
    print(f"A new process with a warm cache, up to its first step: {timing}")


if __name__ == "__main__":
    print_paths()
    print_growth()
    print_first_step()

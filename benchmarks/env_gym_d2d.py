"""The D2D cell beside gym-d2d 0.0.3, on one thread: python benchmarks/env_gym_d2d.py

Our figures include the reset after every 100 slots, and gym-d2d's leave its reset out. It has no fading, but treats
the CUs as agents, so it also builds an observation for each of them.
"""

import contextlib
import io
from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
from episodes import make_batched_episode, make_parallel_episode
from timing import describe_machine, print_table, time_interleaved

from d2d_env import MeanActionWrapper, d2d_v0

with contextlib.redirect_stderr(io.StringIO()):  # The old gym prints a notice.
    from gym_d2d.envs import D2DEnv

CHANNELS, SLOTS, CELLS = 30, 100, 256
PEER, PLAIN, WRAPPED = "gym-d2d 0.0.3", "PettingZoo", "PettingZoo with the wrapper"


def make_gym_d2d_step(num_pairs: int) -> Callable[[], object]:
    """One step, in which each CU keeps to its own channel at full power and the pairs act at random."""
    env = D2DEnv({"num_rbs": CHANNELS, "num_cues": CHANNELS, "num_due_pairs": num_pairs})
    env.reset()
    devices, levels = env.simulator.devices, env.num_pwr_actions["cue"]
    cus = {cu: (channel + 1) * levels - 1 for channel, cu in enumerate(devices.cues)}
    draws = np.random.default_rng(0).integers(env.action_space["due"].n, size=(SLOTS, num_pairs)).tolist()
    slots = cycle([cus | dict(zip(devices.due_pairs, row, strict=True)) for row in draws])
    return lambda: env.step(next(slots))


def main() -> None:
    rows, notes = [], []
    for num_pairs in (10, 30):
        cell: dict[str, Any] = {"num_channels": CHANNELS, "num_pairs": num_pairs, "max_cycles": SLOTS}
        cases = {
            PEER: (make_gym_d2d_step(num_pairs), 1),
            PLAIN: (make_parallel_episode(d2d_v0.parallel_env(**cell)), SLOTS),
            WRAPPED: (make_parallel_episode(MeanActionWrapper(d2d_v0.parallel_env(**cell))), SLOTS),
            f"Batched, {CELLS} cells": (make_batched_episode(CELLS, **cell), SLOTS * CELLS),
            "Batched with the mean action": (make_batched_episode(CELLS, mean_field=True, **cell), SLOTS * CELLS),
        }
        calls = time_interleaved({name: case for name, (case, _) in cases.items()}, repeats=7)
        steps = {name: calls[name].divide_by(count) for name, (_, count) in cases.items()}
        rows += [(num_pairs, name, step, f"{steps[PEER].compute_ratio(step):.0f}×") for name, step in steps.items()]
        notes.append(f"{steps[WRAPPED].compute_ratio(steps[PLAIN]) - 1:.0%} at J = {num_pairs}")
    print(f"One step of one cell with I = {CHANNELS}, observations included. {describe_machine()}.\n")
    print_table(["J", "Environment", "Median ± half the IQR", "Speed over gym-d2d"], rows)
    print(f"The wrapper adds {' and '.join(notes)}.")


if __name__ == "__main__":
    main()

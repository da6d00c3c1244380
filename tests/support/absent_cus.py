"""A cell of two CUs and two pairs, in which the track of CU 0 ends after slot 1."""

import numpy as np

from d2d_env import BatchedD2DEnv

CASE = {"num_power_levels": 4, "fading": False, "shadowing_db": 0, "slot_s": 1, "max_cycles": 20}
_TRACKS = [  # Role, id, x, y and the time of the last row. CU 0 is 5 m from the receiver of pair 0.
    ("bs", 0, 0, 0, 19),
    ("cu", 0, 225, 0, 1),
    ("cu", 1, -60, 0, 19),
    ("tx", 0, 200, 0, 19),
    ("rx", 0, 220, 0, 19),
    ("tx", 1, 0, 300, 19),
    ("rx", 1, 0, 330, 19),
]


def write_tracks(directory):
    rows = [f"{time_s},{role},{index},{x},{y}" for role, index, x, y, end_s in _TRACKS for time_s in range(end_s + 1)]
    (path := directory / "tracks.csv").write_text("\n".join(["time_s,role,id,x_m,y_m", *rows]))
    return path


def create_env_with_absent_cu(directory, num_envs=1, **settings):
    """Returns the env and its observation after three silent slots, so the BS has reported the absence."""
    env = BatchedD2DEnv(num_envs, tracks=write_tracks(directory), **CASE | settings)
    env.reset(0)
    for _ in range(3):
        obs = env.step(np.full((num_envs, 2), env.scenario.codec.silent))[0]
    return env, obs

"""Seeded episodes through the documented interface. tests/stored/1-episodes.npz holds what release 0.1.0 gave."""

import numpy as np

from d2d_env import MeanActionWrapper, d2d_v0

SITE = {"bs": (5, 5), "cu": [(90, 0), (0, -200)], "tx": [(300, 9), (-250, 40)], "rx": [(320, 9), (-250, 70)]}
SMALL = {"num_channels": 4, "num_pairs": 6}
FAST_MOBILITY = {"mobility": True, "speed_kmh": 300, "slot_s": 2}
CASES = {
    "default": {},
    "paper": {"preset": "paper"},
    "sharing": SMALL | {"access": "sharing", "max_power_dbm": 15},
    "selective": SMALL | {"access": "sharing", "frequency_selective": True, "mobility": True},
    "mobile": SMALL | FAST_MOBILITY | {"num_neighbors": 2},
    "positions": FAST_MOBILITY | {"positions": SITE},
    "still": SMALL | {"fading": False, "bs_pathloss": "cost231-hata", "d2d_pathloss": "itu-p1411"},
}


def record_episodes(name):
    """Two episodes: in each slot, the rewards, SINRs and rates of all pairs, and the observation of the first."""
    env, rows = MeanActionWrapper(d2d_v0.parallel_env(max_cycles=5, **CASES[name])), []
    for seed in 3, None:
        env.reset(seed=seed)
        while env.agents:
            count, slot = env.action_space("pair_0").n, len(rows)
            obs, rewards, _, _, infos = env.step({a: (7919 * j + 331 * slot) % count for j, a in enumerate(env.agents)})
            outcomes = [(info["sinr_db"], info["rate_bps"] / 1e7) for info in infos.values()]
            rows.append(np.concatenate([list(rewards.values()), np.ravel(outcomes), obs["pair_0"]]))
    return np.array(rows, np.float32)

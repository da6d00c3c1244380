"""A policy on settings drawn at random, beside the baselines: python benchmarks/general.py [RUN [SEED [EPISODES]]]

The default is builtin:general. Seed 1 served for tuning.
"""

import sys

import numpy as np
from timing import print_table

from d2d_env.baselines import decentralised
from d2d_env.metrics import TEST_SEED, record
from d2d_env.metrics.estimate import Estimate
from d2d_env.scenario import Scenario
from rllib_models import load_policy
from rllib_models.learning.ranges import Range, draw_scenario

RANGES = {
    "bandwidth_hz": Range(log=(180e3, 20e6)),
    "max_sinr_db": Range(uniform=(20, 60)),
    "cell_radius_m": Range(uniform=(200, 1000)),
    "max_power_dbm": Range(uniform=(17, 33)),
    "cu_power_dbm": Range(uniform=(20, 30)),
    "min_cu_sinr_db": Range(uniform=(0, 10)),
    "min_pair_sinr_db": Range(uniform=(0, 10)),
    "num_channels": Range(uniform=(10, 30)),
    "num_pairs": Range(log=(5, 30)),
    "speed_kmh": Range(uniform=(1, 30)),
}
NUM_SETTINGS, INFORMED = 24, "keep-mean-action"
ONE_CHANGE = {
    "The default cell": {},
    "180 kHz": {"bandwidth_hz": 180e3},
    "A 20 dB cap": {"max_sinr_db": 20},
    "30 km/h": {"speed_kmh": 30},
    "30 pairs share 10 channels": {"access": "sharing", "num_pairs": 30, "num_channels": 10},
}


def compare_with_baselines(
    policy: object, scenario: Scenario, episodes: int, first_seed: int
) -> tuple[float, Estimate, Estimate]:
    """The score, and the leads over the informed rule and over the best baseline that only observes."""
    rivals = decentralised.select_baselines(scenario)
    observing = [name for name in rivals if name.startswith(("keep-observed", "sensing"))]
    chosen = {name: rivals[name] for name in (INFORMED, *observing)}
    records = record({"policy": policy, **chosen}, scenario, episodes, first_seed)
    score = {name: Estimate.from_ratios([one.metrics["score"]]) for name, one in records.items()}
    best = max(observing, key=lambda name: score[name].value)
    return score["policy"].value, score["policy"].subtract(score[INFORMED]), score["policy"].subtract(score[best])


def main(run: str = "builtin:general", seed: str = "2027", episodes: str = "200") -> None:
    policy, rng = load_policy(run), np.random.default_rng(int(seed))
    drawn = [draw_scenario(Scenario(), RANGES, rng) for _ in range(NUM_SETTINGS)]
    cases = {", ".join(f"{getattr(one, key):.3g}" for key in RANGES): one for one in drawn}
    cases |= {name: Scenario.parse(changes) for name, changes in ONE_CHANGE.items()}
    results = {
        name: compare_with_baselines(policy, one, int(episodes), TEST_SEED + 1000 * int(seed))
        for name, one in cases.items()
    }
    rows = [
        [name, f"{score:.3f}", *(f"{lead.value:+.3f} ± {lead.interval:.3f}" for lead in leads)]
        for name, (score, *leads) in results.items()
    ]
    print_table([", ".join(RANGES), "Score", f"Over {INFORMED}", "Over the best that only observes"], rows)
    for name, column in (INFORMED, 1), ("the best that only observes", 2):
        leads = np.array([result[column].value for result in results.values()][:NUM_SETTINGS])
        behind = f"{(leads < 0).sum()} behind, {(leads < -0.01).sum()} by more than 0.01"
        print(f"Over {name}, in the drawn settings: mean {leads.mean():+.3f}, least {leads.min():+.3f}; {behind}")


if __name__ == "__main__":
    main(*sys.argv[1:])

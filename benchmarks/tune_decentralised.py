"""Tune the decentralised baselines' constants, one at a time, on seeds that evaluation never uses.

python benchmarks/tune_decentralised.py [RULE ...] [--rounds N]     Starts from the constants in the source.
python benchmarks/tune_decentralised.py --test                      Their gains on the evaluation's seeds.

A rule's merit is its gain as a share of its gain at the start, averaged over its scenarios. With traffic, one over
the mean delay takes the gain's place, and counts a lost packet as waiting until its deadline.
"""

import argparse
from collections import defaultdict, namedtuple
from unittest.mock import patch

import numpy as np
from timing import print_table

from d2d_env import Scenario
from d2d_env.baselines import decentralised, keep, keep_sharing, priced, sensing
from d2d_env.core.intervals import compute_half_interval
from d2d_env.metrics import METRICS, TEST_SEED, record_episodes, run_episodes

MIN_IMPROVEMENT = 0.001  # A smaller rise in merit is taken for noise.

Job = namedtuple("Job", "tuned baselines kind")

MULTICELL = {"preset": "multicell"}
DENSE = {"access": "sharing", "num_pairs": 100, "num_channels": 20}
SEVEN_CELLS = {"access": "sharing", "num_base_stations": 7, "num_pairs": 70, "num_channels": 5}
SCENARIOS = {  # Of each kind: (settings, episodes)
    "collision": [({}, 60), ({"num_pairs": 30}, 20)],
    "underlay": [(DENSE, 4), (SEVEN_CELLS, 6)],
    "adhoc": [({"preset": "adhoc"}, 40)],
    "downlink": [(MULTICELL | {"num_channels": count}, 24) for count in (1, 4)],
    "collision-traffic": [({"traffic": {"packets_per_s": rate, "deadline_s": 0.1}}, 30) for rate in (50, 4000, 7000)],
    "underlay-traffic": [
        ({"preset": "highway"}, 60),
        (
            {
                "access": "sharing",
                "num_pairs": 30,
                "num_channels": 10,
                "traffic": {"packets_per_s": 2000, "deadline_s": 0.1},
            },
            10,
        ),
    ],
}
TESTED = {
    "Default": ({}, 200),
    "30 pairs": ({"num_pairs": 30}, 200),
    "`dense`": (DENSE | {"num_neighbors": 20}, 30),
    "7 cells": (SEVEN_CELLS, 30),
    "`adhoc`": ({"preset": "adhoc"}, 150),
    "5, 20, 1": (MULTICELL | {"num_channels": 1}, 100),
    "5, 20, 4": (MULTICELL, 100),
    "10, 50, 5": (MULTICELL | {"num_base_stations": 10, "num_pairs": 50, "num_channels": 5}, 50),
}
RULES = {  # The constants by kind, who plays with them, and the kinds to tune.
    # In the underlay `keep` stays as it is, since published targets are set against it.
    "keep": (keep_sharing.TUNED, ["keep"], ["adhoc", "downlink", "underlay-traffic"]),
    "informed": (keep.INFORMED, ["keep", "keep-mean-action"], ["collision-traffic"]),
    "observed": (
        keep.TUNED,
        ["keep-observed", "keep-observed-mean-action"],
        ["collision", "underlay", "collision-traffic"],
    ),
    "sensing": (sensing.TUNED, ["sensing", "sensing-mean-action"], list(sensing.TUNED)),
    "priced": (priced.TUNED, ["priced-best-response"], list(priced.TUNED)),
}
JOBS = {f"{rule}-{kind}": Job(tuned, names, kind) for rule, (tuned, names, kinds) in RULES.items() for kind in kinds}


def compute_objective(contender, scenario, episodes):
    """Return the quantity to maximise."""
    metrics = record_episodes(contender, scenario, range(episodes)).metrics
    return 1000 / metrics["mean_delay_ms"].value if scenario.traffic else metrics["gain"].value


def evaluate_tuning(job, tuning):
    """Return the objective of each of the job's baselines in each of its scenarios."""
    found = []
    with patch.dict(job.tuned, {job.kind: tuning}):
        for settings, episodes in SCENARIOS[job.kind]:
            scenario = Scenario.parse(settings)
            baselines = decentralised.select_baselines(scenario)
            found += [
                compute_objective(baselines[name], scenario, episodes) for name in job.baselines if name in baselines
            ]
    return np.array(found)


def step_value(name, value, direction):
    """Return the next value up or down: 3 dB, or a factor within the constant's range."""
    if value is None:
        return None
    if name.endswith("_db"):
        return value + 3 * direction
    factor = 1.15 if "share" in name else 1.5
    upper_bound = (
        0.8
        if name == "keep_probability"
        else 1
        if any(word in name for word in ("probability", "reselect", "share"))
        else np.inf
    )
    lower_bound = 1 if name in ("pair_margin", "cu_margin", "beyond_cap") else 0
    return float(f"{np.clip(value * factor**direction, lower_bound, upper_bound):.2g}")


def step_tuning(tuning, name, direction):
    """Return the constants after one step of `name`, which may be a field of their priors."""
    if name in tuning._fields:
        return tuning._replace(**{name: step_value(name, getattr(tuning, name), direction)})
    return tuning._replace(guess=step_tuning(tuning.guess, name, direction))


def tune_constants(job, rounds):
    """Move each constant in turn for as long as the merit rises."""
    best = job.tuned[job.kind]
    names = [name for field in best._fields for name in (best.guess._fields if field == "guess" else [field])]
    start, merit = evaluate_tuning(job, best), 1.0
    for name in names * rounds:
        before = best
        for direction in 1, -1:
            while (candidate := step_tuning(best, name, direction)) != best:
                if (found := (evaluate_tuning(job, candidate) / start).mean()) < merit + MIN_IMPROVEMENT:
                    break
                best, merit = candidate, found
            if best != before:
                print(f"  {name} {'up' if direction > 0 else 'down'}: {merit:.3f}", flush=True)
                break
    print(best, "\ngains from", start.round(1), "to", evaluate_tuning(job, best).round(1), flush=True)


def print_test_gains():
    """Each baseline's gain per pair in bit/s/Hz, with its 95% interval over episodes."""
    cells = defaultdict(dict)
    for column, (settings, episodes) in TESTED.items():
        scenario = Scenario.parse(settings)
        for name, contender in decentralised.select_baselines(scenario).items():
            played = run_episodes(contender, scenario, range(TEST_SEED, TEST_SEED + episodes))
            gain = played[METRICS.index("gain")].mean(axis=0) / scenario.num_pairs
            cells[name][column] = f"{gain.mean():.2f} ± {compute_half_interval(gain):.2f}"
    print_table(
        ["", *TESTED], ([f"`{name}`", *(row.get(column, "") for column in TESTED)] for name, row in cells.items())
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rules", nargs="*", default=list(JOBS), metavar="RULE", help=", ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--test", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.rules) - set(JOBS):
        parser.error(f"unknown rules: {', '.join(sorted(unknown))}")
    if args.test:
        print_test_gains()
    for rule in [] if args.test else args.rules:
        print(rule, flush=True)
        tune_constants(JOBS[rule], args.rounds)

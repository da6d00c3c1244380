"""The `adhoc` and `multicell` presets beside published figures, and every baseline on the same networks.

python benchmarks/published.py [--drops 200] [--checks-only]

A "check" figure is not a published baseline. It is from a separate NumPy program of the same settings.
"""

import argparse
from collections import defaultdict

import nasir_guo
import numpy as np
from timing import print_table

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.baselines import BASELINES, baselines_for, centralised
from d2d_env.baselines.fractional import FPParameters, control_power
from d2d_env.baselines.network import compute_received_powers
from d2d_env.core.intervals import compute_half_interval
from d2d_env.metrics import METRICS, TEST_SEED, run_episodes, run_reference_episodes, select_reference

# By the range of lengths in metres: FPLinQ's Mbit/s, then the mean shares of that. Checks, on 150 layouts.
ADHOC_COLUMNS = "FPLinQ, Mbit/s", "Greedy", "Strongest", "Random", "All on"
ADHOC_CHECKS = {
    (2, 65): (384, 0.972, 0.821, 0.473, 0.540),
    (30, 70): (185, 0.866, 0.576, 0.348, 0.264),
    (10, 50): (301, 0.926, 0.768, 0.490, 0.489),
}

# By cells, links and channels: bit/s/Hz per link. Nasir and Guo's figures are from 10 drops each.
MULTICELL_PUBLISHED = {
    (5, 20, 1): {"Their learner": 1.51, "Their FP": 1.58, "Their FP, delayed": 1.46, "Random": 0.41},
    (5, 20, 4): {"Their learner": 4.57, "Their FP": 3.81, "Their FP, delayed": 3.57, "Random": 2.12},
    (10, 50, 5): {"Their learner": 3.79, "Their FP": 3.18, "Their FP, delayed": 2.94, "Random": 1.64},
    (10, 50, 10): {"Their learner": 5.71, "Their FP": 4.44, "Their FP, delayed": 4.08, "Random": 2.99},
}
MULTICELL_RANDOM_CHECKS = dict(zip(MULTICELL_PUBLISHED, (0.43, 2.20, 1.64, 3.01), strict=True))

FINE_LEVELS = 10_000  # They approximate the paper's continuous powers.
FP_SLOTS = 3  # Of each drop. Drops differ far more than slots do.
MULTICELL_SLOTS = 20  # Of each drop, for all the baselines.


def build_adhoc(lengths_m: tuple[int, int]) -> Scenario:
    return Scenario.parse({"preset": "adhoc", "min_pair_distance_m": lengths_m[0], "max_pair_distance_m": lengths_m[1]})


def build_multicell(sizes: tuple[int, int, int]) -> Scenario:
    counts = dict(zip(("num_base_stations", "num_pairs", "num_channels"), sizes, strict=True))
    return Scenario.parse({"preset": "multicell", "max_cycles": MULTICELL_SLOTS, **counts})


def average_per_drop(results: np.ndarray, metric: str) -> np.ndarray:
    return results[METRICS.index(metric)].mean(axis=0)


def compute_adhoc_row(lengths_m: tuple[int, int], seeds: range) -> list[np.ndarray]:
    """`ADHOC_COLUMNS` for each layout, with the published parameters."""
    scenario = build_adhoc(lengths_m).replace(max_cycles=1)
    fplinq = run_episodes(centralised.contender("fplinq"), scenario, seeds)
    strongest = centralised.contender("strongest", share=average_per_drop(fplinq, "access_rate").mean())
    others = centralised.contender("greedy"), strongest, BASELINES["random"], centralised.contender("all-on")
    shares = [
        average_per_drop(run_episodes(other, scenario, seeds), "gain") / average_per_drop(fplinq, "gain")
        for other in others
    ]
    return [average_per_drop(fplinq, "throughput_mbps"), *shares]


def compute_multicell_row(sizes: tuple[int, int, int], seeds: range) -> dict[str, np.ndarray]:
    """The bit/s/Hz per link of each drop, by method."""
    env = BatchedD2DEnv(
        len(seeds), **dict(build_multicell(sizes).replace(num_power_levels=FINE_LEVELS, observation="local"))
    )
    env.reset(seeds)
    radio, (_, links, channels), rng, rates = env.radio, sizes, np.random.default_rng(0), defaultdict(list)

    def record_rate(name: str, channel: np.ndarray, power: np.ndarray) -> None:
        level = np.rint(power * FINE_LEVELS).astype(int) - 1
        rates[name].append(radio.simulate_slot(np.where(level < 0, channels, channel), level.clip(0)).gain / links)

    for _ in range(FP_SLOTS):
        nets = compute_received_powers(radio)
        drops = nasir_guo.Drops(nets.coupling, radio.constants[0]["max_sinr"])
        channel, power = drops.run_fp()
        record_rate("Their FP", channel, power)
        record_rate("Their FP without its relaxation", *drops.run_fp(relax=False))
        record_rate(
            "Our FP on their channels", channel, control_power(nets, channel, np.ones_like(power), FPParameters())
        )
        record_rate("Random", *nasir_guo.draw_random_actions(len(seeds), links, channels, rng))
        env.step(np.zeros_like(channel))
        record_rate("Their FP, delayed", channel, power)
    return {name: np.mean(slots, axis=0) for name, slots in rates.items()}


def format_interval(samples: np.ndarray, digits: int) -> str:
    return f"{samples.mean():.{digits}f} ± {compute_half_interval(samples):.{digits}f}"


def print_checks(seeds: range) -> None:
    rows = []
    for lengths_m, checks in ADHOC_CHECKS.items():
        cells = zip(compute_adhoc_row(lengths_m, seeds), checks, (0, 3, 3, 3, 3), strict=True)
        rows.append(
            [
                "{}–{} m".format(*lengths_m),
                *(f"{format_interval(samples, n)} ({check:.{n}f})" for samples, check, n in cells),
            ]
        )
    print_table(["`adhoc`: samples (check)", *ADHOC_COLUMNS], rows)

    rates = {sizes: compute_multicell_row(sizes, seeds) for sizes in MULTICELL_PUBLISHED}
    rows = [["Random, check", *(f"{check:.2f}" for check in MULTICELL_RANDOM_CHECKS.values())]]
    for name in (
        "Random",
        "Their FP",
        "Their FP, delayed",
        "Their learner",
        "Their FP without its relaxation",
        "Our FP on their channels",
    ):
        if name in MULTICELL_PUBLISHED[5, 20, 1]:
            rows.append([f"{name}, published", *(f"{row[name]:.2f}" for row in MULTICELL_PUBLISHED.values())])
        if name in rates[5, 20, 1]:
            rows.append([f"{name}, here", *(format_interval(row[name], 2) for row in rates.values())])
    print_table(["`multicell`: cells, links, channels", *(", ".join(map(str, sizes)) for sizes in rates)], rows)


def print_baselines(title: str, scenarios: dict[str, Scenario], seeds: range, per_link: bool) -> None:
    rows: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for column, scenario in scenarios.items():
        results = {
            (name, baseline.knows): run_episodes(baseline, scenario, seeds)
            for name, baseline in baselines_for(scenario).items()
        }
        results[select_reference(scenario).name, "everything"] = run_reference_episodes(scenario, seeds)
        for key, slots in results.items():
            links_rate, mbps = (
                average_per_drop(slots, "gain") / scenario.num_pairs,
                average_per_drop(slots, "throughput_mbps"),
            )
            rows[key][column] = format_interval(links_rate, 2) if per_link else format_interval(mbps, 0)
    table = [[f"`{name}`", knows, *(row.get(c, "") for c in scenarios)] for (name, knows), row in rows.items()]
    print_table([title, "Knows", *scenarios], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drops", type=int, default=200, help="networks for each figure")
    parser.add_argument("--checks-only", action="store_true", help="leave out the tables of all baselines")
    args = parser.parse_args()
    seeds = range(TEST_SEED, TEST_SEED + args.drops)
    print(f"Means over {args.drops} networks, with 95% intervals.\n")
    print_checks(seeds)
    if not args.checks_only:
        print_baselines(
            "`adhoc`, Mbit/s", {"{}–{} m".format(*key): build_adhoc(key) for key in ADHOC_CHECKS}, seeds, False
        )
        columns = {", ".join(map(str, key)): build_multicell(key) for key in MULTICELL_PUBLISHED}
        print_baselines("`multicell`, bit/s/Hz per link", columns, seeds, True)


if __name__ == "__main__":
    main()

"""The Poisson load that max-weight can carry in the default cell, and the baselines at lower loads and on `highway`.

python benchmarks/traffic_load.py [--baselines]

A load is carried if max-weight delivers 95% of the packets, with 12,000 bits each and a deadline of 0.1 s.
"""

import argparse

from scipy.optimize import brentq
from timing import print_table

from d2d_env import Scenario
from d2d_env.baselines import baselines_for
from d2d_env.metrics import evaluate

MIN_DELIVERY_RATIO = 0.95  # At any load about 1.5% are lost, by pairs that have no feasible channel.
COLUMNS = {
    "score": "{:.3f}",
    "delivery_ratio": "{:.3f}",
    "mean_delay_ms": "{:.1f}",
    "p95_delay_ms": "{:.1f}",
    "delivered_p95_delay_ms": "{:.1f}",
    "cu_rate": "{:.1f}",
}


def build_scenario(packets_per_s):
    return Scenario.parse({"traffic": {"packets_per_s": packets_per_s, "packet_bits": 12_000, "deadline_s": 0.1}})


def find_capacity():
    """Return packets per second for each pair, to the nearest hundred, on seeds that evaluation never uses."""

    def compute_surplus(packets_per_s):
        return (
            evaluate({}, build_scenario(packets_per_s), 500, first_seed=0)["max-weight"]["delivery_ratio"]
            - MIN_DELIVERY_RATIO
        )

    return round(brentq(compute_surplus, 1000, 16_000, xtol=25), -2)


def print_baselines(title, scenario):
    """Print the baselines' metrics over 200 episodes, with 95% intervals."""
    rows = (
        [
            f"`{name}`",
            *(
                f"{template} ± {template}".format(result[key], result[f"{key}_interval"])
                for key, template in COLUMNS.items()
            ),
        ]
        for name, result in evaluate(baselines_for(scenario), scenario).items()
    )
    print_table([title, *COLUMNS], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--baselines", action="store_true")
    args = parser.parse_args()
    capacity = find_capacity()
    print(f"Max-weight carries {capacity:,.0f} packets/s for each pair.\n")
    if args.baselines:
        for packets_per_s in 4050, 7290:  # The loads in docs/results.md.
            print_baselines(f"{packets_per_s:,} packets/s", build_scenario(packets_per_s))
        print_baselines("`highway`", Scenario.parse({"preset": "highway"}))

"""Tune the centralised baselines on seeds that evaluation does not use, and print `centralised.TUNED`.

python benchmarks/tune_centralised.py

It starts from the published parameters, and changes one at a time while the mean gain rises.
"""

import inspect
from itertools import product
from typing import Any

from d2d_env import BatchedD2DEnv
from d2d_env.baselines.centralised import SCHEDULERS, get_network_kind, get_start_count
from d2d_env.baselines.network import compute_received_powers

NETWORKS = [  # How many to draw, and their settings.
    (300, {"preset": "adhoc"}),
    (300, {"preset": "multicell"}),
    (30, {"access": "sharing", "num_pairs": 100, "num_channels": 20}),
]

POWER = {"power": [1, 0.7, 0.5, 0.3, 0.2, 0.1, 0.06, 0.03]}
TRIM = {"trim": [False, True]}
PASSES = {"passes": [1, 2, 3]}
FP = {
    **PASSES,
    "warm": [False, True],
    "blind": [True, False],
    **POWER,
    "threshold": [0, 0.001, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75],
    "rounds": [10, 30, 100],
}
GRIDS: dict[str, dict[str, list]] = {
    "strongest": {"share": [n / 20 for n in range(2, 21)], **TRIM, **POWER},
    "flashlinq": {"sir_db": list(range(-3, 25)), **TRIM, **POWER},
    "itlinq": {"margin_db": list(range(-40, 31, 2)), "eta": [n / 10 for n in range(3, 13)], **TRIM, **POWER},
    "itlinq+": {
        "eta": [n / 40 for n in range(16, 45)],
        "gamma": [-0.2, -0.1, -0.05, 0, 0.05, 0.1, 0.2, 0.3],
        **TRIM,
        **POWER,
    },
    "greedy": {"least_gain": [-3, -2, -1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2, 3], **PASSES, **POWER},
    "fplinq": FP,
    "fp": FP,
    "fplinq-delayed": FP,
    "fp-delayed": FP,
    "fp-many-starts": {**FP, "passes": [1, 2]},  # More passes would take longer than the reference.
}


def tune_scheduler(env: BatchedD2DEnv, name: str) -> None:
    radio, schedule = env.radio, SCHEDULERS[name.partition("-")[0]]
    nets = compute_received_powers(radio, delayed=name.endswith("-delayed"))
    fixed = {"starts": get_start_count(env.scenario)} if name.endswith("-many-starts") else {}
    gains: dict[frozenset, float] = {}

    def evaluate_parameters(parameters: dict[str, Any]) -> float:
        if (key := frozenset(parameters.items())) not in gains:
            actions = schedule(radio, nets, **fixed, **parameters)
            gains[key] = radio.simulate_slot(*env.scenario.codec.decode(actions)).gain.mean()
        return gains[key]

    grid = {key: values for key, values in GRIDS[name].items() if key != "power" or env.scenario.num_power_levels > 1}
    best, previous = {}, None
    if name == "itlinq":  # The margin and η trade against each other, so neither can move alone.
        best = max(
            ({"margin_db": m, "eta": eta} for m in grid["margin_db"] for eta in grid["eta"]), key=evaluate_parameters
        )
    if "warm" in grid:  # These three also interact.
        corners = product((False, True), (1, grid.get("power", [1])[-1]), (0, 0.25))
        refinement = {"warm": True, "threshold": 0, "passes": grid["passes"][-1], "blind": False, "rounds": 10}
        best = max(
            [*({"warm": w, "power": p, "threshold": t} for w, p, t in corners), refinement], key=evaluate_parameters
        )
    while best != previous:
        previous = best
        for key, values in grid.items():
            candidate = max((best | {key: value} for value in values), key=evaluate_parameters)
            best = candidate if evaluate_parameters(candidate) > 1.0005 * evaluate_parameters(best) else best
    defaults = inspect.signature(schedule).parameters
    best = {key: value for key, value in best.items() if key not in defaults or value != defaults[key].default}
    published_gain, tuned_gain = evaluate_parameters({}), evaluate_parameters(best)
    print(f'        "{name}": {best},  # {published_gain:.1f} to {tuned_gain:.1f} bit/s/Hz', flush=True)


def main() -> None:
    for count, settings in NETWORKS:
        env = BatchedD2DEnv(count, **settings)
        env.reset(range(count))
        env.step([[0] * env.num_pairs] * count)  # So that there is a last slot.
        print(f'    "{get_network_kind(env.scenario)}": {{')
        for name in GRIDS:
            if env.scenario.fading or not name.endswith("-delayed"):
                tune_scheduler(env, name)
        print("    },")


if __name__ == "__main__":
    main()

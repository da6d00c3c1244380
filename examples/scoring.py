"""What the examples share: their flags, and the score on episodes that training never sees."""

import argparse
from collections.abc import Callable

import numpy as np

from d2d_env import Scenario
from d2d_env.baselines import BASELINES, Contender
from d2d_env.metrics import evaluate

TARGET = 0.3


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="train for a few seconds, and accept any score")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def report_score(policy: Callable[[np.ndarray], np.ndarray], quick: bool) -> None:
    """Print the score of a policy from observations (envs, pairs, size) to flat actions (envs, pairs).

    Exits with an error if a full run misses the target.
    """
    trained = Contender(lambda obs, env, rng: policy(obs), mean_field=True)
    episodes = 10 if quick else 100
    results = evaluate({"random": BASELINES["random"], "trained": trained}, Scenario.parse({}), episodes)
    for name in "random", "trained":
        print(
            f"{name}: score {results[name]['score']:.3f} ± {results[name]['score_interval']:.3f}, {episodes} episodes"
        )
    if not quick and results["trained"]["score"] < TARGET:
        raise SystemExit(f"the score is below the target of {TARGET}")

"""Replacing one line of the link model or of the objective changes everything that depends on it.

Each test edits a copy of the packages, and runs this file as a script on that copy.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import plain_radio
import pytest
import torch

from d2d_env import BatchedD2DEnv
from d2d_env.baselines import estimates
from d2d_env.baselines.fractional import round_powers
from d2d_env.baselines.network import compute_received_powers
from d2d_env.baselines.optimum import solve_optimum
from d2d_env.baselines.priced import rate_and_harm
from d2d_env.baselines.schedule import build_schedule_parameters
from rllib_models.actors.distribution import ChannelLevel, LevelAxis
from rllib_models.actors.features.decibels import DecibelFeatures
from rllib_models.actors.features.formulas import LIMIT
from rllib_models.actors.features.names import Features
from rllib_models.actors.features.physical import PhysicalFeatures
from rllib_models.learning.action_values import write_action_values
from rllib_models.learning.expected_reward import compute_expected_reward

ROOT = Path(__file__).parents[2]

# Both replacements saturate, so the best power level is not adjacent to a breakpoint, as it is for Shannon's rate.
REPLACEMENTS = {
    "rate": (
        "d2d_env/radio/link_model.py",
        "return log2(1 + cap_sinr(sinr, radio) * radio.inverse_gap)",
        "return 6 * cap_sinr(sinr, radio) / (cap_sinr(sinr, radio) + 50)",
    ),
    "utility": ("d2d_env/objectives.py", "return rate\n", "return 6 * rate / (rate + 6)\n"),
}
PLAIN_REPLACEMENTS = {
    "rate": (plain_radio.compute_rate, lambda scenario, sinr: 6 * sinr / (sinr + 50)),
    "utility": (plain_radio.compute_utility, lambda rate: 6 * rate / (rate + 6)),
}
NO_LIMITS = {"max_sinr_db": None, "min_cu_sinr_db": None, "min_pair_sinr_db": None}
CELL = {"num_channels": 2, "num_pairs": 2, "num_power_levels": 4, "fading": False, "max_power_dbm": 15} | NO_LIMITS


def create_env(num_envs, **settings):
    env = BatchedD2DEnv(num_envs, **CELL | settings)
    env.reset(0)
    return env


def compute_action_values(env, actions):
    """Returns (4, J, I) for a batch of one env."""
    weights = np.tile(np.float32([1, np.inf, 0])[:, None, None], (1, 1, env.num_pairs))
    values = np.empty((4, 1, env.num_pairs, 2), np.float32)
    write_action_values(env.radio, np.array([actions]), np.arange(4), weights, 1.0, values)
    return values[:, 0]


def compute_plain_marginals(env, actions):
    """Returns (4, J, I): each pair's marginal utility at each level and channel, while the others take `actions`."""
    gains, marginals = plain_radio.select_env(env.gains(), 0), np.empty((4, env.num_pairs, 2))
    for level, j, i in np.ndindex(marginals.shape):
        changed = [*actions[:j], 4 * i + level, *actions[j + 1 :]]
        marginals[level, j, i] = plain_radio.simulate_slot(env.scenario, gains, changed).marginal[j]
    return marginals


def compare_shared_cell():
    """Yields (name, actual, expected). The gains are static and all pairs report, so the estimates are exact."""
    env, actions = create_env(1, num_pairs=3, access="sharing", observation="reports"), [3, 1, 6]
    s, marginals = env.scenario, compute_plain_marginals(env, actions)
    (obs,), (rewards,) = env.step([actions])[:2]
    slot = plain_radio.simulate_slot(s, plain_radio.select_env(env.gains(), 0), actions)
    yield "reward", rewards, slot.marginal
    yield "action values", compute_action_values(env, actions), marginals

    channel, level = np.divmod([actions], 4)
    schedule = round_powers(
        compute_received_powers(env.radio),
        build_schedule_parameters(env.radio),
        np.array([[0, 1, 2]]),
        channel,
        (level + 1) / 4,
    )
    yield "centralised baselines", schedule[2][0], slot.gain
    rate, harm = rate_and_harm(obs, s)
    yield "priced baseline", np.moveaxis(estimates.UtilityParameters().compute_utility(rate) - harm, -1, 0), marginals

    utility = PhysicalFeatures(s, False, Features._fields[:1]).compute_in_torch(torch.from_numpy(obs), None)[0][0]
    yield "features", utility, LIMIT * (marginals.max(axis=0) - 1) / (abs(marginals.max(axis=0) - 1) + 4)
    at_max_power = DecibelFeatures(s, False)(torch.from_numpy(obs))[0][0]
    yield "decibel features", at_max_power, np.arcsinh(marginals[-1] / 3).clip(-LIMIT, LIMIT)


def compare_collision_cell():
    env = create_env(20, num_power_levels=8)
    cells = [plain_radio.select_env(env.gains(), b) for b in range(20)]
    yield (
        "optimum",
        solve_optimum(env.radio).gain,
        [plain_radio.find_best_gain(env.scenario, gains) for gains in cells],
    )

    env = create_env(1)
    s, gains, power = (
        env.scenario,
        plain_radio.select_env(env.gains(), 0),
        env.scenario.level_shares[:, None, None, None],
    )
    utilities = estimates.estimate_marginal_utility(
        estimates.estimate_links(env.radio), power, s, (1, 1), estimates.UtilityParameters()
    )
    yield "keep and sensing baselines", utilities[:, 0], compute_plain_marginals(env, [8, 8])

    inputs = torch.randn(2, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    policy, joint = (
        ChannelLevel(inputs, s.codec, LevelAxis(s.level_weights)),
        list(itertools.product(range(9), repeat=2)),
    )
    values = torch.from_numpy(compute_action_values(env, [8, 8])).double()
    exact = compute_expected_reward(policy, values, torch.arange(4), torch.ones(2), 0).reward.sum()
    joint_probs = policy.compute_flat_log_probs().exp()[torch.arange(2), torch.tensor(joint)].prod(dim=1)
    enumerated = joint_probs @ torch.from_numpy(
        np.array([plain_radio.simulate_slot(s, gains, pair).gain for pair in joint])
    )
    yield "gradient", *(torch.autograd.grad(total, inputs, retain_graph=True)[0] for total in (exact, enumerated))


def measure_errors():
    comparisons = itertools.chain(compare_shared_cell(), compare_collision_cell())
    return {name: float(abs(np.asarray(actual) - np.asarray(plain)).max()) for name, actual, plain in comparisons}


@pytest.mark.parametrize("formula", REPLACEMENTS)
def test_reward_optimum_baselines_features_and_gradient_follow_replaced_formula(formula, tmp_path):
    for package in "d2d_env", "rllib_models":
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    file, old_line, new_line = REPLACEMENTS[formula]
    source = (tmp_path / file).read_text("utf-8")
    assert source.count(old_line) == 1
    (tmp_path / file).write_text(source.replace(old_line, new_line), "utf-8")

    variables = {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "tests" / "support")]),
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
        "NUMBA_OPT": "0",  # Halves the compilation time.
    }
    output = subprocess.check_output([sys.executable, __file__, formula], env=os.environ | variables, text=True)
    errors_to_original, errors_to_replacement = json.loads(output)
    assert len(errors_to_replacement) == 9
    assert max(errors_to_replacement.values()) < 1e-3, errors_to_replacement
    assert min(errors_to_original.values()) > 0.05, errors_to_original


if __name__ == "__main__":
    errors_to_original = measure_errors()
    original, replacement = PLAIN_REPLACEMENTS[sys.argv[1]]
    setattr(plain_radio, original.__name__, replacement)
    print(json.dumps([errors_to_original, measure_errors()]))

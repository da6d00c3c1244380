"""CSI errors and delay change what is observed, and nothing else."""

import numpy as np
import pytest
from env_cases import draw_actions, observe_direct_link
from gymnasium.utils.env_checker import data_equivalence
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from d2d_env import BatchedD2DEnv
from d2d_env.baselines import decentralised
from d2d_env.observations import observation_layout

SHARING = {"access": "sharing", "observation": "reports", "num_channels": 4, "num_pairs": 6}
EXACT_PARTS = "last_channel", "last_power", "success", "collision"
NEXT_SLOT_PARTS = "own_snr", "bs_inr", "cu_inr"


def record_episode(num_envs=50, **settings):
    """Return the observation parts, each (slots + 1, B, J, size), and the env's other outputs."""
    env, rng = BatchedD2DEnv(num_envs, max_cycles=12, **settings), np.random.default_rng(0)
    env.autoreset = False
    observed, outcomes = [env.reset(0)[0]], []
    for _ in range(12):
        obs, *outcome = env.step(draw_actions(env.scenario, rng, num_envs)[0])
        observed.append(obs)
        outcomes.append((*outcome, env.state(), env.gain_matrix(0)))
    return {
        name: np.array(observed)[..., columns] for name, columns in observation_layout(env.scenario).items()
    }, outcomes


@pytest.mark.parametrize("settings", [{}, SHARING | {"traffic": "poisson"}])
def test_csi_errors_leave_rewards_infos_gains_and_own_outcome_exact(settings):
    (true, true_outcomes), (observed, outcomes) = (
        record_episode(3, **settings),
        record_episode(3, **settings, csi_error_db=5, csi_delay_slots=2),
    )
    assert data_equivalence(outcomes, true_outcomes, exact=True)
    assert {name for name in true if np.array_equal(observed[name], true[name])} == {
        *EXACT_PARTS,
        "queue",
        "queue_age",
    } & {*true}


def test_csi_error_is_log_normal_and_independent():
    true, observed = record_episode()[0], record_episode(csi_error_db=3)[0]
    errors_db = {name: 30 * (observed[name] - true[name]) for name in true}
    for name in *NEXT_SLOT_PARTS, "cu_sinr", "last_sinr":
        above_floor = true[name] > -0.5
        assert stats.kstest(errors_db[name][above_floor] / 3, "norm").statistic < 0.025
    for name in "cu_sinr", "last_sinr":
        assert not errors_db[name][true[name] == -1].any()
    assert (observed["cu_sinr"] == observed["cu_sinr"][:, :, :1]).all()  # The BS measures once for all.
    in_slot = np.concatenate([errors_db[name].reshape(13, 50, -1) for name in NEXT_SLOT_PARTS], axis=2)
    columns = np.concatenate([in_slot[1:], in_slot[:-1]], axis=2).reshape(600, -1)
    assert abs(np.corrcoef(columns.T) - np.eye(640)).max() < 0.25  # Six standard errors.


@pytest.mark.parametrize("delay", [1, 3, 50])
def test_csi_delay_shifts_measurements_by_that_many_slots(delay):
    true, observed = record_episode(2, **SHARING)[0], record_episode(2, **SHARING, csi_delay_slots=delay)[0]
    for name in true.keys() - {*EXACT_PARTS}:
        first = int(name not in NEXT_SLOT_PARTS)  # The first observation that has a measurement of it.
        assert_array_equal(observed[name], true[name][[min(t, max(t - delay, first)) for t in range(13)]], name)


def test_every_observation_gets_the_same_measurements():
    errors = {"access": "sharing", "csi_error_db": 3, "csi_delay_slots": 1}
    local, reports = (record_episode(2, observation=name, **errors)[0] for name in ("local", "reports"))
    assert all(np.array_equal(local[name], reports[name]) for name in local)
    assert_array_equal(record_episode(2, observation="paper", **errors)[0]["cu_sinr"], local["cu_sinr"])
    own_db = 10 * record_episode(2, observation=observe_direct_link, **errors)[0]["own"][..., :1]
    assert_allclose(own_db + 30 + 104, 30 * local["own_snr"], atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"traffic": "poisson"}, SHARING, {"preset": "multicell"}])
def test_decentralised_baselines_read_only_measurements(settings):
    def record_actions(contender, mask_truth):
        env = contender.make_env(scenario, 4)
        obs, rng, actions = env.reset(0)[0], np.random.default_rng(0), []
        policy = contender.on(env)
        state = policy.get_initial_state(4)
        for _ in range(6):
            truth = env.radio.links, env.radio.last_links, env.radio.last, env.radio.reported
            if mask_truth:
                env.radio.links = env.radio.last_links = np.full_like(env.radio.links, np.nan)
                env.radio.last = env.radio.reported = None
            action, state = policy.compute_actions(obs, state, rng)
            actions.append(action)
            env.radio.links, env.radio.last_links, env.radio.last, env.radio.reported = truth
            obs = env.step(actions[-1])[0]
        return actions

    scenario = BatchedD2DEnv(**settings, csi_error_db=3, csi_delay_slots=1).scenario
    for contender in decentralised.select_baselines(scenario).values():
        assert_array_equal(record_actions(contender, True), record_actions(contender, False))

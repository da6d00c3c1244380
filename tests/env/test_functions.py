"""Users' functions as settings."""

import pickle

import numpy as np
import pytest
from env_cases import GRID, SMALL, sample_rician_fading, sample_street_layout
from gymnasium.utils.env_checker import data_equivalence
from numpy.testing import assert_allclose, assert_array_equal

from d2d_env import BatchedD2DEnv
from d2d_env.core.settings import SettingsError

ACTIONS = np.array([[0, 6, 12], [4, 9, 20]])


def step_new_env(**settings):
    env = BatchedD2DEnv(2, **SMALL | settings)
    env.reset(0)
    return env, env.step(ACTIONS)


@pytest.mark.parametrize("name", ["own functions", "named functions"])
def test_user_functions_define_rewards_and_observations(name):
    env, (obs, rewards, _, _, infos) = step_new_env(mean_field=True, **GRID[name])
    assert infos["success"].any()
    assert_allclose(rewards, infos["rate_bps"] / 10e6 - np.array([[1, 2, 3], [5, 5, 0]]) / 5)
    assert_allclose(obs[..., 0], np.log10(env.gains().tx_to_rx), rtol=1e-6)
    assert_array_equal(obs[..., 1], infos["success"])
    assert obs[0, 0, 2:].tolist() == [0, 0.5, 0.5, 0, 0] * 2
    assert env.observation_space.contains(obs[0, 0])


def test_user_layout_and_fading_define_positions_and_gains():
    env = BatchedD2DEnv(2000, **SMALL, layout=sample_street_layout, fading=sample_rician_fading, shadowing_db=0)
    env.reset(0)
    assert_allclose(env.radio.topology.nodes_by_kind_m.rx.imag, 15)
    first = env.gains().tx_to_rx / 10 ** (-14.8 - 4 * np.log10(0.015))
    assert (first.mean(), first.var()) == pytest.approx((1, 0.36), abs=0.03)  # Rice with K = 4.
    before = env.gains().tx_to_rx
    env.step(np.zeros((2000, 3), int))
    assert (env.gains().tx_to_rx != before).mean() > 0.99


def test_in_place_user_functions_do_not_corrupt_state():
    def reward(slot, scenario):
        rate = slot.rate
        rate -= 1
        return rate

    def observation(radio):
        sinr_db = radio.last.sinr_db
        sinr_db /= 30
        return sinr_db[..., None]

    (env, result), (plain, expected) = step_new_env(reward=reward, observation=observation), step_new_env()
    assert data_equivalence(result[4], expected[4], exact=True)
    assert_array_equal(env.state(), plain.state())


def test_script_function_survives_pickling_and_chdir(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("SCALE = 2\ndef reward(slot, scenario):\n    return SCALE * slot.power\n")
    monkeypatch.chdir(tmp_path)
    env, _ = step_new_env(reward="mine.py:reward")
    monkeypatch.chdir(tmp_path.parent)
    assert_allclose(pickle.loads(pickle.dumps(env)).step(ACTIONS)[1], [[0.4, 0.8, 1.2], [2, 2, 0]])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_module:f", "No module named 'no_such_module'"),
        ("missing.py:f", "No such file"),
        ("broken.py:f", "invalid syntax"),
        ("math:nothing", "math has no function 'nothing'"),
        ("math:pi", "math has no function 'pi'"),
        (":f", "write package.module:function"),
        ("./mine:f", "write package.module:function"),
    ],
)
@pytest.mark.parametrize("key", ["reward", "observation", "bs_pathloss", "access", "layout", "fading"])
def test_unloadable_function_is_rejected(key, name, message, tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("def def")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingsError, match=f"cannot load '{name}': .*{message}"):
        BatchedD2DEnv(**{key: name})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": lambda slot, scenario: slot.gain}, r"reward function must return shape \(2, 3\), not \(2,\)"),
        ({"reward": lambda slot, scenario: None}, r"reward function must return shape \(2, 3\), not \(\)"),
        ({"reward": lambda slot, scenario: slot.rate * np.nan}, "reward function returned a number that is not finite"),
        ({"observation": lambda radio: radio.last.rate}, r"must return shape \(num_envs, num_pairs, size\)"),
        ({"observation": lambda radio: np.ones((1, 3, 4))}, r"must return shape \(2, 3, 4\), not \(1, 3, 4\)"),
        ({"observation": lambda radio: np.full((2, 3, 4), np.inf)}, "observation function returned a number that is"),
        ({"access": lambda channel, power, radio: channel[0]}, r"access function must return shape \(2, 3\)"),
        ({"fading": lambda fading: 1}, r"fading function must return shape \(2, 22\), not \(\)"),
        ({"fading": lambda fading: -np.ones(fading.shape)}, "never negative"),
        ({"layout": lambda scenario, draws: [0]}, "layout function must return a dict whose keys are among bs, cu"),
        ({"layout": lambda scenario, draws: {"bs": [0]}}, r"must give 'cu' as points .* \(2, 4\) or \(4,\)"),
        (
            {"layout": lambda *arguments: sample_street_layout(*arguments) | {"bs": [np.nan]}},
            "returned a point that is not finite",
        ),
        ({"bs_pathloss": lambda distance_m: 90}, "bs_pathloss must return one finite, non-negative loss"),
        ({"d2d_pathloss": lambda distance_m: -distance_m}, "d2d_pathloss must return one finite, non-negative loss"),
        ({"d2d_pathloss": lambda distance_m: distance_m * np.nan}, "d2d_pathloss must return one finite"),
        ({"d2d_pathloss": lambda distance_m: distance_m * np.inf}, "d2d_pathloss must return one finite"),
    ],
)
def test_invalid_function_result_is_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        step_new_env(**settings)

"""Every misuse of the D2D env raises an error that names its cause, and changes no state."""

import numpy as np
import pytest
from env_cases import POSITIONS, SMALL, limit_examples
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st

from d2d_env import BatchedD2DEnv, MeanActionWrapper, Scenario, d2d_v0
from d2d_env.baselines.optimum import solve_optimum
from d2d_env.core.settings import SettingsError

VALID_ACTIONS = {"flat": {"pair_0": 0, "pair_1": 7, "pair_2": 20}}
VALID_ACTIONS["factored"] = {agent: divmod(action, 5) for agent, action in VALID_ACTIONS["flat"].items()}


def make_wrapped_env(**settings):
    return MeanActionWrapper(d2d_v0.parallel_env(**settings))


def make_reset_env(make, **settings):
    env = make(**SMALL | settings)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_pair": 3}, "unknown setting 'num_pair'; did you mean 'num_pairs'"),
        ({"zzz": 3}, "unknown setting 'zzz'; choose from preset, num_channels"),
        ({"preset": "papers"}, "preset: input should be 'default', 'paper', 'adhoc', 'multicell' or 'highway'"),
        ({"num_pairs": 0}, "num_pairs: input should be greater than or equal to 1"),
        ({"num_pairs": 2.5}, "num_pairs: input should be a valid integer"),
        ({"num_pairs": True}, "num_pairs must be a number"),
        ({"num_pairs": 0, "slot_s": -1}, "num_pairs: .*\nslot_s: "),
        ({"action_mode": "box"}, "action_mode: input should be 'flat' or 'factored'"),
        ({"access": None}, "access: give a name or a function"),
        ({"fading": "rician"}, "unknown fading 'rician'; choose from True, False, jakes"),
        ({"reward": "marginl"}, "unknown reward 'marginl'; did you mean 'marginal'"),
        ({"observation": "global"}, "unknown observation 'global'"),
        ({"reward": 3}, "reward"),
        ({"cell_radius_m": 20}, r"min_bs_distance_m \(35.*exceeds cell_radius_m \(20"),
        ({"max_pair_distance_m": 5}, "min_pair_distance_m .* exceeds max_pair_distance_m"),
        ({"min_cu_sinr_db": 40}, "min_cu_sinr_db .* exceeds max_sinr_db"),
        ({"min_pair_sinr_db": 40}, "min_pair_sinr_db .* exceeds max_sinr_db"),
        ({"positions": POSITIONS, "num_pairs": 3}, "num_pairs is 3, but the positions give 2"),
        ({"access": "share"}, "unknown access 'share'; did you mean 'sharing'"),
        ({"layout": "hexagons"}, "unknown layout 'hexagons'"),
        ({"max_sinr_db": True}, "max_sinr_db must be a number"),
        (
            {"num_base_stations": 7},
            "'collision' is a rule for .* one cell, but num_base_stations is 7",
        ),
        ({"preset": "multicell", "num_base_stations": 1, "access": "collision", "observation": "local"}, "downlink"),
        ({"preset": "multicell", "num_base_stations": 0}, "downlink is true, so num_base_stations must be at least 1"),
        ({"preset": "multicell", "direct_gain_db": 2}, "direct_gain_db=2.0 has no effect: downlink is true"),
        ({"preset": "multicell", "min_bs_distance_m": 450}, "min_bs_distance_m must lie inside a hexagon"),
        ({"preset": "multicell", "positions": POSITIONS}, "must hold only base stations and receivers"),
        (
            {"preset": "adhoc", "num_base_stations": 3},
            "'square' has no base station, but num_base_stations is 3",
        ),
        ({"preset": "adhoc", "square_side_m": 50}, "max_pair_distance_m .* exceeds square_side_m"),
        ({"preset": "adhoc", "square_side_m": 70, "min_pair_distance_m": 60}, "exceeds half of square_side_m"),
        ({"preset": "adhoc", "observation": "paper"}, "this network has no CUs"),
        ({"observation": "reports"}, "access='collision' has none"),
        ({"positions": {"rx": [(90, 0)]}}, "no transmitter .*set downlink=True"),
        ({"positions": {"tx": [(80, 0)], "rx": [(90, 0)]}}, "a bs but no cu"),
        ({"positions": POSITIONS, "num_base_stations": 0}, "num_base_stations is 0, but the positions give 1"),
        ({"power_levels": [23, 10]}, "power_levels: give 'linear', 'db', or a rising list"),
        ({"power_levels": []}, "power_levels: give"),
        ({"power_levels": [10, 23], "num_power_levels": 5}, "num_power_levels is 5, but power_levels give 2"),
        ({"power_levels": [10, 23], "max_power_dbm": 30}, "max_power_dbm is 30, but power_levels give 23"),
        ({"render_mode": "ascii"}, "render_mode"),
    ],
)
@pytest.mark.parametrize("make", [d2d_v0.parallel_env, d2d_v0.env, BatchedD2DEnv])
def test_invalid_setting_is_rejected_with_its_cause(make, settings, message):
    with pytest.raises(SettingsError, match=message):
        make(**settings)


@pytest.mark.parametrize("key", Scenario.model_fields)
@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1000, "nonsense", [-1000]])
def test_every_setting_rejects_invalid_values(key, value):
    with pytest.raises(SettingsError, match=key if key != "positions" else "positions|nonsense|dictionary"):
        d2d_v0.parallel_env(**{key: value})


def test_numpy_scalars_are_valid_settings():
    env = BatchedD2DEnv(np.int32(2), num_pairs=np.int64(3), shadowing_db=np.float32(4), fading=np.False_)
    assert env.scenario == Scenario.parse({"num_pairs": 3, "shadowing_db": 4, "fading": False})
    assert env.reset(np.array([1, 2]))[0].shape[:2] == (2, 3)


@pytest.mark.parametrize("count", [0, -1, 2.0, "4", None, True])
def test_invalid_num_envs_is_rejected(count):
    with pytest.raises(SettingsError, match="num_envs must be an integer from 1"):
        BatchedD2DEnv(count, mean_field=True)


@pytest.mark.parametrize("seed", [-1, 1.5, "7", [-1], [[1]], np.array(1.0)])
@pytest.mark.parametrize("make", [d2d_v0.parallel_env, BatchedD2DEnv])
def test_invalid_seed_is_rejected(make, seed):
    with pytest.raises(ValueError, match="a seed must be a non-negative integer"):
        make().reset(seed)


def test_seed_count_must_equal_num_envs():
    with pytest.raises(ValueError, match="got 2 seeds for 3 envs"):
        BatchedD2DEnv(3).reset([0, 1])


@pytest.mark.parametrize(
    ("mode", "action"),
    [("flat", action) for action in (21, -1, 2**63, 2**70, 1.0, np.nan, "3", None, [3], (1, 2), {})]
    + [("factored", action) for action in ((5, 0), (0, 5), (-1, 0), (1, -1), (1.0, 0), 3, (1, 2, 3), [[1, 2]], None)],
)
@pytest.mark.parametrize("make", [d2d_v0.parallel_env, make_wrapped_env])
def test_invalid_action_names_its_pair_and_changes_no_state(make, mode, action):
    env = make_reset_env(make, action_mode=mode)
    with pytest.raises(ValueError, match=r"action .* of pair_1 is (not in|outside)"):
        env.step(VALID_ACTIONS[mode] | {"pair_1": action})
    assert data_equivalence(
        env.step(VALID_ACTIONS[mode]), make_reset_env(make, action_mode=mode).step(VALID_ACTIONS[mode]), exact=True
    )


@pytest.mark.parametrize("make", [d2d_v0.parallel_env, make_wrapped_env])
def test_invalid_action_dict_is_rejected(make):
    env = make_reset_env(make)
    with pytest.raises(ValueError, match="the action of pair_1 is missing"):
        env.step({"pair_0": 0, "pair_2": 0})
    with pytest.raises(ValueError, match="got an action for 'pair_3'"):
        env.step(VALID_ACTIONS["flat"] | {"pair_3": 0})
    for actions in [0, 1, 2], np.arange(3), None:
        with pytest.raises(TypeError, match="actions must be a dict"):
            env.step(actions)
    with pytest.raises(ValueError, match=r"action 20 of pair_2 is outside 0\.\.19"):
        make_reset_env(make, allow_silence=False).step(VALID_ACTIONS["flat"])


def test_aec_env_rejects_invalid_action_on_the_agents_turn():
    env = make_reset_env(d2d_v0.env)
    env.step(0)
    for action in 21, -1, None, 0.0:
        with pytest.raises(ValueError, match="of pair_1 is not in Discrete"):
            env.step(action)
    assert env.agent_selection == "pair_1"


@pytest.mark.parametrize(
    ("mode", "actions", "message"),
    [
        ("flat", np.zeros((2, 3)), "must be integers, not float64"),
        ("flat", np.zeros((2, 3), bool), "must be integers, not bool"),
        ("flat", np.zeros((3, 2), int), r"must have shape \(num_envs, num_pairs\) = \(2, 3\), not \(3, 2\)"),
        ("flat", 0, r"must have shape .* not \(\)"),
        ("flat", [[0, 0, 0], [0, 0, 21]], r"action 21 of pair_2 in env 1 is outside 0\.\.20"),
        ("factored", np.zeros((2, 3), int), r"must have shape \(num_envs, num_pairs, 2\)"),
        ("factored", np.zeros((1, 3, 2), int), "must have shape"),
        ("factored", [[(0, 0)] * 3, [(0, 5)] * 3], r"action \[0, 5\] of pair_0 in env 1 is outside channels 0\.\.4"),
    ],
)
def test_invalid_action_array_is_rejected(mode, actions, message):
    with pytest.raises(ValueError, match=message):
        make_reset_env(BatchedD2DEnv, num_envs=2, action_mode=mode).step(actions)


@limit_examples(100)
@given(st.lists(st.integers(-2, 7) | st.integers(-(2**63), 2**63 - 1), min_size=2, max_size=2), st.booleans())
def test_action_is_accepted_exactly_if_it_is_in_the_space(numbers, silence):
    for mode, action in ("flat", numbers[0]), ("factored", numbers):
        sizes = {"num_channels": 2, "num_pairs": 1, "num_power_levels": 3}
        env = make_reset_env(BatchedD2DEnv, mean_field=True, action_mode=mode, allow_silence=silence, **sizes)
        if env.action_space.contains(np.array(action)):
            env.step([[action]])
        else:
            with pytest.raises(ValueError, match="is outside"):
                env.step([[action]])
        assert env.radio.slot_number == env.action_space.contains(np.array(action))


def test_calls_before_first_reset_are_rejected():
    env, batch = make_wrapped_env(**SMALL), BatchedD2DEnv(**SMALL)
    calls = [lambda: env.step(VALID_ACTIONS["flat"]), lambda: batch.step([[0, 0, 0]])]
    calls += [env.state, env.gains, env.agent_positions, batch.state, batch.gains, lambda: solve_optimum(batch.radio)]
    for call in calls:
        with pytest.raises(RuntimeError, match=r"call reset\(\) before"):
            call()


def test_step_after_episode_end_is_rejected():
    env, aec = make_reset_env(make_wrapped_env, max_cycles=1), make_reset_env(d2d_v0.env, max_cycles=1)
    env.step(VALID_ACTIONS["flat"])
    for action in 0, 0, 0, None, None, None:
        aec.step(action)
    for call in lambda: env.step(VALID_ACTIONS["flat"]), lambda: env.step({}), lambda: aec.step(0):
        with pytest.raises(RuntimeError, match=r"the episode ended after 1 slots; call reset\(\)"):
            call()

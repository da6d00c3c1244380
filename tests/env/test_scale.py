"""Large networks: their correctness, their memory, and the size limits."""

import tracemalloc

import numpy as np
import plain_radio
import pytest
from env_cases import stack_by_agent, step_randomly
from numpy.testing import assert_allclose

from d2d_env import BatchedD2DEnv, MeanActionWrapper, d2d_v0
from d2d_env.baselines.optimum import solve_optimum
from d2d_env.core.settings import SettingsError


def trace_memory(run):
    """Return the bytes that `run` retains at its end, and its peak."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("access", ["collision", "sharing"])
def test_1000_pairs_on_1000_channels_match_reference_loops(access):
    env = MeanActionWrapper(d2d_v0.parallel_env(num_channels=1000, num_pairs=1000, access=access))
    env.reset(seed=0)
    scenario, actions = env.scenario, np.random.default_rng(0).integers(30_001, size=1000).tolist()
    expected = plain_radio.simulate_slot(scenario, env.gains(), actions)
    obs, rewards, _, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
    assert sum(expected.success) > 50
    assert [info["success"] for info in infos.values()] == expected.success
    assert_allclose(stack_by_agent(rewards), expected.marginal, atol=1e-6)
    for j in 0, 999:
        own = plain_radio.compute_local_observation(scenario, env.gains(), j, expected, actions[j])
        mean = plain_radio.compute_mean_action([divmod(action, 30) for action in actions], (1001, 30), j)
        assert_allclose(obs[f"pair_{j}"], own + mean, atol=1e-5)


def test_19_cells_with_1000_pairs_step_in_under_400_mb():
    def run():
        env = BatchedD2DEnv(num_base_stations=19, num_pairs=1000, access="sharing", observation="reports")
        env.reset(0)
        assert env.step(np.arange(1000)[None] % 30 * 30)[4]["success"].any()

    assert trace_memory(run)[1] < 400e6


def test_the_optimum_of_1000_pairs_on_1000_channels_is_attained():
    env = BatchedD2DEnv(num_channels=1000, num_pairs=1000)
    env.reset(0)
    best = solve_optimum(env.radio)
    expected = plain_radio.simulate_slot(env.scenario, plain_radio.select_env(env.gains(), 0), best.actions[0])
    assert expected.gain == pytest.approx(best.gain[0])
    assert sum(expected.success) > 800


@pytest.mark.parametrize("options", [{}, {"mobility": True, "frequency_selective": True, "num_neighbors": 5}])
def test_memory_grows_no_faster_than_pairs_times_channels(options):
    def measure_bytes_per_link(channels, pairs):
        def run():
            env = MeanActionWrapper(d2d_v0.parallel_env(num_channels=channels, num_pairs=pairs, **options))
            env.reset(seed=0)
            step_randomly(env, np.random.default_rng(0))

        return trace_memory(run)[1] / (channels * pairs)

    measure_bytes_per_link(3, 9)  # Loads the kernels.
    small = measure_bytes_per_link(100, 100)
    assert small < 400
    for channels, pairs in (1000, 1000), (100, 3000), (3000, 100):
        assert measure_bytes_per_link(channels, pairs) < 1.1 * small


def test_memory_is_constant_over_many_episodes():
    env = BatchedD2DEnv(4, mean_field=True, num_neighbors=3, mobility=True, max_cycles=5)
    env.reset(0)

    def measure_retained_bytes(slots):
        return trace_memory(lambda: all(env.step(np.zeros((4, 10), int)) for _ in range(slots)))[0]

    measure_retained_bytes(10)
    assert measure_retained_bytes(1000) < measure_retained_bytes(100) + 30_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_pairs": 10**9}, "num_pairs: input should be less than or equal to 10000"),
        ({"num_channels": 10**30}, "num_channels: input should be"),
        ({"num_power_levels": 10**9}, "num_power_levels: input should be less"),
        ({"num_pairs": 10_000, "num_channels": 10_000}, "links; the limit is"),
        ({"num_pairs": 2000, "access": "sharing", "frequency_selective": True}, "links; the limit is"),
        ({"preset": "multicell", "num_pairs": 10_000}, "links; the limit is"),
        ({"num_base_stations": 1000, "num_channels": 100, "access": "sharing"}, "links; the limit is"),
        ({"num_base_stations": 0, "num_pairs": 10_000, "num_channels": 10_000}, "links; the limit is"),
        ({"num_pairs": 3000, "num_channels": 3000, "fading": "jakes"}, "links; the limit is"),
        ({"num_envs": 10**12}, "num_envs must be an integer from 1 to"),
        ({"num_envs": 100, "num_pairs": 1000, "num_channels": 1000}, "num_envs must be an integer from 1 to"),
        ({"num_envs": 50_000, "mean_field": True, "joint": True}, "mean-action values; the limit is"),
        ({"num_envs": 50, "mean_field": True, "num_pairs": 10_000, "num_neighbors": 5000}, "neighbours; the limit is"),
    ],
)
def test_oversized_scenario_is_rejected_before_allocation(settings, message):
    def run():
        with pytest.raises(SettingsError, match=message):
            BatchedD2DEnv(**settings)

    assert trace_memory(run)[1] < 2_000_000

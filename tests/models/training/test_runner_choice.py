"""How many runners a run gets, and how its batch follows them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_models.commands import _get_runner_count
from rllib_models.learning.scaling import count_rollouts
from rllib_models.learning.settings import ACSettings, PPOSettings
from rllib_models.training.config import build_task, find_config, read_values


@pytest.mark.parametrize(
    ("values", "cpus", "local", "on_cluster"),
    [
        ({}, 1, 0, 1),
        ({}, 2, 2, 2),
        ({}, 64, 8, 8),
        ({"algo": "ac"}, 4, 4, 4),
        ({"steps": 10**8}, 64, 16, 16),
        ({"steps": 20_000}, 64, 0, 2),
        ({"minutes": 5}, 6, 6, 6),
        ({"minutes": 0.1}, 6, 0, 2),
        ({"num_env_runners": 0}, 8, 0, 0),
        ({"num_env_runners": 40, "steps": 1}, 8, 40, 40),
        ({"num_gpus": 1}, 8, 0, 0),
        ({"algo": "dqn"}, 64, 0, 16),
        (read_values(find_config("paper_30_pairs")), 64, 0, 2),
    ],
)
def test_default_runner_count_follows_the_config_and_the_cpus(values, cpus, local, on_cluster):
    config = build_task(values).config
    assert [_get_runner_count(config, cpus, address) for address in (None, "auto")] == [local, on_cluster]


def test_gpu_batch_scale_is_limited_by_updates_and_memory():
    cases = (
        {"steps": 400_000},
        {"steps": 10**7},
        {"steps": 10**7, "env": {"num_pairs": 30}},
        {"steps": 1},
        {"num_gpus": 0},
    )
    base = {"num_gpus": 1, "ppo": {"minibatch_slots": 100}}
    assert [build_task(base | values).config.batch_scale for values in cases] == [8, 64, 21, 1, 1]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(num_envs=st.integers(1, 16), slots=st.integers(1, 100), rows=st.integers(1, 100), batch_scale=st.integers(1, 64))
def test_splitting_an_iteration_preserves_its_slots_and_updates(num_envs, slots, rows, batch_scale):
    batch = {"num_envs": num_envs, "rollout_slots": slots, "minibatch_slots": rows}
    rollout_count = count_rollouts(PPOSettings(**batch), batch_scale)
    assert rollout_count == 1 or (
        rollout_count <= batch_scale and slots % rollout_count == 0 and num_envs * slots // rollout_count % rows == 0
    )
    rollout_count = count_rollouts(ACSettings(**batch, updates=num_envs), batch_scale)
    assert slots % rollout_count == num_envs % rollout_count == 0
    assert count_rollouts(PPOSettings(), batch_scale) == {1: 1, 2: 2, 3: 2}.get(batch_scale, 4)

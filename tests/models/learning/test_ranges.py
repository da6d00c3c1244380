"""Training over ranges of settings."""

import numpy as np
import pytest
from scipy.stats import chisquare, kstest
from untrained import make_untrained_policy

from d2d_env import BatchedD2DEnv, Scenario
from d2d_env.core.settings import SettingsError
from rllib_models.learning.ranges import Range, check_ranges, draw_scenario
from rllib_models.learning.rollouts import Sampler
from rllib_models.learning.settings import PPOSettings
from rllib_models.training.config import build_task, read_with_changes

RANGES = {
    "num_pairs": Range(uniform=(2, 5)),
    "num_channels": Range(log=(1, 8)),
    "bandwidth_hz": Range(log=(1e5, 1e7)),
    "speed_kmh": Range(uniform=(0, 30)),
    "access": Range(choice=("collision", "sharing")),
}


def test_draws_follow_their_ranges():
    rng = np.random.default_rng(0)
    scenarios = [draw_scenario(Scenario(), RANGES, rng) for _ in range(300)]
    drawn = {key: [getattr(item, key) for item in scenarios] for key in RANGES}
    assert (set(drawn["num_pairs"]), set(drawn["num_channels"])) == ({2, 3, 4, 5}, set(range(1, 9)))
    assert set(drawn["access"]) == {"collision", "sharing"}
    assert chisquare(np.bincount(drawn["num_pairs"])[2:]).pvalue > 0.001
    assert kstest(np.log10(drawn["bandwidth_hz"]), "uniform", (5, 2)).pvalue > 0.001
    assert kstest(drawn["speed_kmh"], "uniform", (0, 30)).pvalue > 0.001


def test_draws_that_contradict_each_other_are_repeated():
    ranges = dict.fromkeys(["min_pair_distance_m", "max_pair_distance_m"], Range(uniform=(5, 50)))
    scenarios = [draw_scenario(Scenario(), ranges, np.random.default_rng(seed)) for seed in range(20)]
    assert all(item.min_pair_distance_m <= item.max_pair_distance_m for item in scenarios)
    check_ranges(Scenario(), ranges)


def test_value_that_another_draw_makes_inapplicable_does_not_bias_that_draw():
    ranges = {"access": Range(choice=("collision", "sharing")), "collision_penalty": Range(uniform=(1, 2))}
    scenarios = [draw_scenario(Scenario(), ranges, np.random.default_rng(seed)) for seed in range(100)]
    assert 35 < sum(scenario.access == "sharing" for scenario in scenarios) < 65
    assert all(scenario.collision_penalty < 2 for scenario in scenarios if scenario.access == "collision")


def test_traffic_is_drawn_key_by_key_and_only_values_outside_a_range_count_as_changed():
    ranges = {"traffic.buffer_packets": {"uniform": [1, 3]}, "num_pairs": {"log": [2, 30]}}
    task = build_task({"env": {"traffic": {"packet_bits": 99, "buffer_packets": 2}}, "ranges": ranges})
    drawn = {(item.traffic.packet_bits, item.traffic.buffer_packets) for item in task.config.scenarios}
    assert drawn == {(99, 1), (99, 2), (99, 3)}
    assert task.compare_with_training(task.config.env.replace(num_pairs=30, traffic={"buffer_packets": 1})) == {}
    outside = task.compare_with_training(task.config.env.replace(num_pairs=31, traffic={"buffer_packets": None}))
    assert list(outside.values()) == [
        "num_pairs=31 (2 to 30 in training)",
        "traffic.buffer_packets=null (1 to 3 in training)",
    ]
    assert "traffic" in task.compare_with_training(task.config.env.replace(traffic=None))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"ranges": {"num_pears": {"uniform": [1, 2]}}}, "num_pairs"),
        ({"ranges": {"num_pairs": {"uniform": [3, 2]}}}, "must be ascending"),
        ({"ranges": {"speed_kmh": {"log": [0, 2]}}}, "positive"),
        ({"ranges": {"num_pairs": {"uniform": [1, 2], "choice": [1]}}}, "give one of"),
        ({"ranges": {"num_pairs": {"uniform": [-9, -2]}}}, "no valid scenario"),
        ({"ranges": {"access": {"choice": ["collision", "sharin"]}}}, "ranges.access: 'sharin' gives no"),
        ({"ranges": {"num_base_stations": {"choice": [1, 7]}}}, "7 gives no valid scenario: .*sharing"),
        ({"ranges": {"speed_kmh": {"log": [1, 9]}, "num_pairs": {"uniform": [-5, 9]}}}, "num_pairs: -5 gives no"),
        ({"ranges": {"num_pairs": {"uniform": [2.5, 9]}}}, "2.5 gives no"),
        ({"ranges": {"traffic.packets_per_s": {"log": [1, 9]}}}, "need env.traffic"),
        ({"ranges": {"max_cycles": {"choice": [100]}}}, "cannot be drawn"),
        ({"ranges": {"d2d_pathloss": {"choice": ["mine.py:loss"]}}}, "cannot name a function"),
        ({"ranges": {"traffic": {"choice": [{"model": "mine.py:arrivals"}]}}}, "cannot name a function"),
        ({"ranges": {"observation": {"choice": ["local", "paper"]}}}, "local or reports"),
        ({"ranges": {"num_pairs": {"choice": [3]}}, "algo": "ac"}, "ranges need PPO"),
        ({"ranges": {"num_pairs": {"choice": [3]}}, "ppo": {"rollout_slots": 7}}, "must divide"),
    ],
)
def test_a_bad_range_is_refused(values, message):
    with pytest.raises(SettingsError, match=message):
        build_task(values)


def test_a_setting_that_is_set_is_no_longer_drawn(tmp_path):
    (tmp_path / "a.yaml").write_text("ranges: {num_pairs: {uniform: [2, 5]}, speed_kmh: {uniform: [0, 9]}}")
    config = build_task(read_with_changes(tmp_path / "a.yaml", {"env.num_pairs": 7})).config
    assert ({item.num_pairs for item in config.scenarios}, list(config.ranges)) == ({7}, ["speed_kmh"])


def test_each_episode_has_its_own_scenario_and_the_actor_reads_it_as_a_policy_would():
    def collect_rollouts(seed):
        env, settings = (
            BatchedD2DEnv(2, mean_field=True, **dict(policy.scenario)),
            PPOSettings(rollout_slots=3, exact=True),
        )
        sampler = Sampler(env, seed, settings, RANGES)
        return [sampler.collect_rollout(policy.actor, 6 * index)[0] for index in range(6)]

    policy = make_untrained_policy({"max_cycles": 6})
    rollouts = collect_rollouts((0, 0))
    first, again, other = (
        [item.actor.scenario for item in sequence]
        for sequence in (rollouts, collect_rollouts((0, 0)), collect_rollouts((0, 1)))
    )
    assert first == again
    assert first[::2] == first[1::2]
    assert len({item.bandwidth_hz for item in first + other}) == 6
    for rollout in rollouts[::2]:
        assert np.array_equal(policy.on(rollout.actor.scenario).actor(rollout.obs[0]).detach(), rollout.inputs[0])
        assert all(a is b for a, b in zip(rollout.actor.parameters(), policy.actor.parameters(), strict=True))


def test_a_drawn_deadline_may_exceed_only_an_explicit_episode_length():
    ranges, implicit = {"traffic.deadline_s": Range(choice=(0.2,))}, Scenario(preset="highway")
    stored = Scenario.parse(implicit.model_dump(mode="json"))
    check_ranges(stored, ranges)
    drawn = draw_scenario(stored, ranges, np.random.default_rng(0))
    assert (drawn.deadline_slots, drawn.max_cycles) == (200, 50)
    with pytest.raises(SettingsError, match="also set max_cycles"):
        check_ranges(implicit, ranges)

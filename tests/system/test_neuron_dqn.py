"""RLlib's DQN, driven through the neuron task."""

import os
import pickle
import signal
import time

import numpy as np
import pytest
import torch
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from d2d_env.neuron.evaluation import evaluate_policy, summarize_episodes
from d2d_env.neuron.tracking_evaluation import TrackingEvaluator, summarize_trajectories
from rllib_models.algorithms.dqn import extract_transitions
from rllib_models.tasks.neuron import NeuronTask
from rllib_models.tasks.neuron_config import NeuronConfig

SMALL_DQN = {"num_envs": 4, "rollout_steps": 8, "steps_per_iteration": 64, "warmup_steps": 32, "anneal_steps": 640}


@pytest.fixture
def build_training():
    algorithms = []

    def build_training(dqn=SMALL_DQN, env=None, **settings):
        task = NeuronTask(NeuronConfig.parse({"env": env or {"duration_s": 1, "max_steps": 8}, "dqn": dqn, **settings}))
        algorithms.append(task.build_algorithm())
        return task, algorithms[-1]

    yield build_training
    for algorithm in algorithms:
        algorithm.stop()


def run_iterations(algorithm, num_iterations):
    return [algorithm.train_iteration(0.0) for _ in range(num_iterations)]


def test_training_learns_to_balance_the_neuron(build_training):
    task, algorithm = build_training({"anneal_steps": 5120}, {"duration_s": 5, "max_steps": 50})

    def compute_true_error():
        policy = task.load_policy(algorithm.get_policy_weights())
        return summarize_episodes(task.config.env, evaluate_policy(policy, task.config.env, 12, 0, 1000))["true_error"]

    assert compute_true_error() > 0.5
    run_iterations(algorithm, 10)
    assert compute_true_error() < 0.08  # 50 measurements of 5 s cannot do better than about 0.03


def test_training_learns_to_track_drifting_excitation(build_training):
    dqn = {"anneal_steps": 30_000, "updates_per_step": 1 / 16, "batch_size": 256}
    task, algorithm = build_training(dqn, {"preset": "conductance", "observe_voltage": True})
    evaluator = TrackingEvaluator(task.config.env, 20, true_duration_s=30)

    def compute_error_hz(policy):
        return summarize_trajectories(evaluator.run_policy(policy))["rate_error_hz"]

    pi_error_hz = summarize_trajectories(evaluator.run_controller("PI"))["rate_error_hz"]
    assert compute_error_hz(lambda observation: 0) > 3 * pi_error_hz
    assert compute_error_hz(task.load_policy(algorithm.get_policy_weights())) > 3 * pi_error_hz
    run_iterations(algorithm, 15)
    assert compute_error_hz(task.load_policy(algorithm.get_policy_weights())) < 1.25 * pi_error_hz


@pytest.mark.parametrize("dueling", [True, False])
def test_loaded_policy_matches_rllib_module(build_training, dueling):
    task, algorithm = build_training(network={"hidden": [24, 16, 20], "dueling": dueling})
    run_iterations(algorithm, 2)
    observations = np.random.default_rng(0).uniform(-9, 9, (300, 7)).astype(np.float32)
    expected = algorithm.get_module().forward_inference({"obs": torch.from_numpy(observations)})["actions"].tolist()
    policy = task.load_policy(algorithm.get_policy_weights())
    assert len(set(expected)) > 2
    assert policy(observations).tolist() == [policy(observation) for observation in observations] == expected


def test_metric_rows_have_same_keys_during_warmup(build_training):
    task, algorithm = build_training({**SMALL_DQN, "warmup_steps": 100}, {"duration_s": 1, "max_steps": 20})
    first, second = run_iterations(algorithm, 2)
    assert first.keys() == second.keys() >= task.progress_metrics.keys()
    assert (first["steps"], first["loss"], second["episode_steps"]) == (64, 0, 20)
    assert np.isnan(first["episode_return"])
    assert second["loss"] > 0 > second["episode_return"]


def test_seed_is_reproducible_and_adjacent_seeds_share_no_episode(build_training):
    runs = []
    for seed in 3, 3, 4:
        runs.append(build_training(seed=seed))
        run_iterations(runs[-1][1], 1)
    np.testing.assert_equal(*(algorithm.get_policy_weights() for _, algorithm in runs[:2]))
    presets = [algorithm.env_runner.env.unwrapped.get_attr("_preset") for _, algorithm in runs]
    hidden_hz = [{preset._exc_rate_hz for preset in run_presets} for run_presets in presets]
    assert hidden_hz[0] == hidden_hz[1]
    assert len(hidden_hz[1] | hidden_hz[2]) == 8


def test_restored_algorithm_updates_identically(build_training):
    """Equal weights after further updates need the same buffer, target network, moments and learning rate."""
    _, original = build_training({**SMALL_DQN, "replay_capacity": 100})
    run_iterations(original, 3)
    _, restored = build_training({**SMALL_DQN, "replay_capacity": 100}, seed=1)
    restored.set_training_state(pickle.loads(pickle.dumps(original.get_training_state())))
    before = original.get_policy_weights()
    for algorithm in original, restored:
        rows = {name: values.numpy() for name, values in algorithm.replay.sample(32).items()}
        batch = SampleBatch(rows, weights=np.ones(32, np.float32), n_step=np.ones(32, np.float32))
        algorithm.learner_group.update(batch=MultiAgentBatch({"default_policy": batch}, 32))
    np.testing.assert_equal(restored.get_policy_weights(), original.get_policy_weights())
    assert not np.array_equal(original.get_policy_weights()["0.weight"], before["0.weight"])


def test_restored_algorithm_continues_counters_and_schedules(build_training):
    _, original = build_training()
    run_iterations(original, 4)
    _, restored = build_training()
    restored.set_training_state(pickle.loads(pickle.dumps(original.get_training_state())))
    assert run_iterations(restored, 1)[0]["steps"] == len(restored.replay) == 320
    assert restored.iteration == 5
    assert restored.env_runner.module.epsilon_schedule.get_current_value() == pytest.approx((1 + 0.05) / 2, abs=0.01)
    assert restored.learner_group._learner.get_optimizer().param_groups[0]["lr"] == pytest.approx((2e-3 + 1e-4) / 2)
    observations = restored.replay.get_state()["columns"]["obs"]
    assert not np.array_equal(observations[256:288], observations[:32])


def test_remote_runner_receives_state_and_is_restarted_after_failure(ray_session, build_training):
    _, local = build_training()
    run_iterations(local, 4)
    _, remote = build_training(num_env_runners=1)
    remote.set_training_state(local.get_training_state())

    def call_runner(function):
        return remote.env_runner_group.foreach_env_runner(function, local_env_runner=False)[0]

    steps, weights = call_runner(lambda runner: (runner.num_env_steps_sampled_lifetime, runner.module.get_state()))
    assert steps == 256
    np.testing.assert_equal(weights["af.net.mlp.0.weight"], local.get_policy_weights()["2.weight"])
    assert run_iterations(remote, 1)[0]["steps"] == 320

    os.kill(call_runner(lambda runner: os.getpid()), signal.SIGKILL)
    assert remote.train_iteration(0.0) is None
    deadline = time.monotonic() + 100
    while (row := remote.train_iteration(0.0)) is None and time.monotonic() < deadline:
        time.sleep(0.2)
    assert row["steps"] == 384
    assert call_runner(lambda runner: runner.module.epsilon_schedule.get_current_value()) == pytest.approx(
        0.43, abs=0.01
    )


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_only_termination_stops_bootstrapping(ending):
    episode = SingleAgentEpisode(
        observations=[[0.0], [1.0], [2.0]], actions=[3, 1], rewards=[-1, 5], len_lookback_buffer=0, **{ending: True}
    )
    assert {name: column.tolist() for name, column in extract_transitions(episode).items()} == {
        "obs": [[0], [1]],
        "new_obs": [[1], [2]],
        "actions": [3, 1],
        "rewards": [-1, 5],
        "terminateds": [False, ending == "terminated"],
    }

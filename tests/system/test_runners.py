"""Learning on two runners, and runners that fail."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from ray.exceptions import RayError
from tiny_runs import build_tiny_task, measure_lead_over_random, open_algorithm, train_task

from rllib_models.learning.advantages import Moments
from rllib_models.learning.scaling import compute_lr_factor
from rllib_models.training.config import build_task
from rllib_models.training.metrics_log import read_metrics

pytestmark = pytest.mark.usefixtures("ray_session")

SMALL_DQN = {"algo": "dqn", "env": {"duration_s": 1}, "dqn": {"num_envs": 4, "steps_per_iteration": 32}}


def call_on_runners(algorithm, function):
    return algorithm.env_runner_group.foreach_env_runner(function, local_env_runner=False)


def concatenate_minibatches(first, second):
    """Concatenate two minibatches whose rows are time-major sequences."""
    slots, axes = len(first.get("continuation_mask", [0])), {"features": 2, "action_values": 1}
    combined = {
        name: torch.cat([first[name], second[name]], dim=dim)
        for name, dim in (("state", 0), ("continuation_mask", 1))
        if name in first
    }
    for name in first.keys() - combined.keys() - {"bin_starts"}:
        axis = axes.get(name, 0)
        parts = [rows[name].unflatten(axis, (slots, -1)) for rows in (first, second)]
        combined[name] = torch.cat(parts, dim=axis + 1).flatten(axis, axis + 1)
    return first | combined


@pytest.mark.parametrize(
    ("algo", "kind", "shared", "exact"),
    [("ppo", "spiking", True, True), ("ppo", "mlp", False, False), ("ac", "spiking", False, False)],
)
def test_two_runners_match_one_learner_on_the_same_data(algo, kind, shared, exact):
    def record_minibatches(runner):
        runner.minibatches, draw = [], runner.learner.get_minibatch
        runner.learner.get_minibatch = lambda update: runner.minibatches.append(draw(update)) or runner.minibatches[-1]

    changes = {"algo": algo, "mean_field": True, "actor.kind": kind, "actor.shared": shared, "ac.updates": 3}
    changes |= {
        "ppo.exact": exact,
        "ppo.minibatch_slots": 130,
        f"{algo}.grad_clip": 0.3,
    }  # The last minibatch is shorter.
    with open_algorithm(changes | {"num_env_runners": 2}) as two, open_algorithm(changes) as one:
        call_on_runners(two, record_minibatches)
        assert two.train()["row"]["steps"] == 1280
        first, second = call_on_runners(two, lambda runner: runner.minibatches)
    assert not torch.equal(first[0]["actions"], second[0]["actions"])
    combined = [concatenate_minibatches(a, b) for a, b in zip(first, second, strict=True)]
    plain = algo == "ppo" and not exact
    moments = Moments.from_values(torch.cat([rows["advantages"] for rows in combined])) if plain else Moments()
    learner = one.env_runner.learner
    one.env_runner.collect_rollout(None, 0, 0)  # A learner takes its scenario from a rollout.
    before = learner.get_weights()
    learner.scale_lr(compute_lr_factor(4))
    for rows in combined:
        learner.apply_gradient(learner.compute_gradient(rows, moments, learner.settings.entropy))
    assert len(combined) == 3
    assert np.abs(learner.get_weights() - before).mean() > 5e-4
    np.testing.assert_allclose(two.env_runner.learner.get_weights(), learner.get_weights(), atol=2e-5)


def test_two_runners_learn_and_a_resumed_run_ends_with_the_same_weights(tmp_path):
    task, rows = build_tiny_task({"algo": "ac", "mean_field": True, "steps": 25_600, "num_env_runners": 2}), []
    uninterrupted = train_task(tmp_path / "uninterrupted", task)
    assert measure_lead_over_random(uninterrupted.load()[1]) > 0.4
    assert set(read_metrics(uninterrupted.path)["runners"]) == {2}
    train_task(tmp_path / "parts", task, on_row=rows.append, should_stop=lambda: len(rows) == 7)
    np.testing.assert_equal(train_task(tmp_path / "parts", task).read_weights(), uninterrupted.read_weights())


def test_replay_buffer_is_resharded_when_the_runner_count_changes(tmp_path):
    def train_and_read_rewards(runners, steps):
        run_directory = train_task(
            tmp_path, build_tiny_task({"algo": "ac", "num_env_runners": runners, "steps": steps})
        )
        buffers = run_directory.read_checkpoint()["task"]["replay"]
        assert len(buffers) == max(1, runners)
        return np.concatenate([buffer["columns"]["rewards"] for buffer in buffers]).sum(axis=1)

    first, second, third = (
        train_and_read_rewards(0, 640),
        train_and_read_rewards(2, 1920),
        train_and_read_rewards(0, 2240),
    )
    assert (len(first), len(second), len(third)) == (640, 1920, 2240)
    assert len(set(first)) > 100
    assert set(first) < set(second) < set(third)


def test_runner_exception_is_raised_immediately(tmp_path):
    (tmp_path / "own.py").write_text("def reward(slot, scenario): raise ZeroDivisionError('my own')")
    task = build_tiny_task(
        {"num_env_runners": 1, "env.reward": f"{tmp_path / 'own.py'}:reward", "sample_timeout_s": 20}
    )
    with pytest.raises(ZeroDivisionError, match="my own") as caught:
        train_task(tmp_path / "run", task)
    assert "own.py" in str(caught.value.__cause__)


def test_runner_start_failure_names_the_cause(tmp_path):
    """As on a node that lacks the user's file."""
    script = (
        f"import os\nif os.getpid() != {os.getpid()}: raise OSError('not here')\nreward = lambda slot, _: slot.rate"
    )
    (tmp_path / "own.py").write_text(script)
    with pytest.raises(RayError, match=r"cannot load .*own.py:reward.*not here"):
        train_task(
            tmp_path / "run", build_tiny_task({"num_env_runners": 1, "env.reward": f"{tmp_path / 'own.py'}:reward"})
        )


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_a_hung_runner_costs_one_timeout_and_is_replaced(algo, caplog):
    changes = {"num_env_runners": 2, "sample_timeout_s": 60}
    task = build_tiny_task(changes) if algo == "ppo" else build_task(SMALL_DQN | changes)
    algorithm, steps = task.build_algorithm(), [0]

    def count_new_steps():
        steps.append(algorithm.train_iteration(0)["steps"])
        return steps[-1] - steps[-2]

    full_step_count, (hung_pid, _) = count_new_steps(), call_on_runners(algorithm, lambda runner: os.getpid())
    algorithm.runners.timeout_s = 3
    os.kill(hung_pid, signal.SIGSTOP)
    try:
        assert [count_new_steps(), count_new_steps()] == [full_step_count / 2] * 2
        assert caplog.text.count("env runner 1 did not respond for 3 s") == 1
        algorithm.runners.timeout_s, deadline = 60, time.monotonic() + 100
        while count_new_steps() != full_step_count:
            assert time.monotonic() < deadline
            time.sleep(0.2)
        assert hung_pid not in call_on_runners(algorithm, lambda runner: os.getpid())
        if algo == "dqn":
            call_on_runners(algorithm, lambda runner: setattr(runner.env, "step", lambda actions: 1 / 0))
            with pytest.raises(ZeroDivisionError):
                count_new_steps()
    finally:
        algorithm.stop()


def test_private_ray_respects_affinity_and_removes_its_session_directory():
    code = """if True:
        import os, pytest
        from rllib_models.training.cluster import RunError, ray_session
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        with pytest.raises(RunError, match="may use 1"), ray_session(None, 2):
            pass
        with ray_session(None, 0):
            assert os.listdir(os.environ["RAY_TMPDIR"] + "/ray")
    """
    with tempfile.TemporaryDirectory() as directory:  # pytest's own would make a socket's path too long.
        subprocess.run([sys.executable, "-c", code], env=os.environ | {"RAY_TMPDIR": directory}, check=True)
        assert not list(Path(directory, "ray").iterdir())

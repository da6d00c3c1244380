"""Small training runs in the test's own process. Those with env runners need the `ray_session` fixture."""

import csv
import struct
import time
from contextlib import contextmanager, nullcontext

import pytest
from tensorboardX.proto.event_pb2 import Event

from d2d_env.baselines import BASELINES
from d2d_env.metrics import evaluate
from rllib_models.training.config import apply_changes, build_task
from rllib_models.training.loop import run_training
from rllib_models.training.run_directory import RunDirectory

TINY = {
    "env": {"num_channels": 5, "num_pairs": 3, "num_power_levels": 4, "max_cycles": 20},
    "ppo": {"num_envs": 16, "rollout_slots": 20, "minibatch_slots": 80},
    "ac": {"num_envs": 16, "rollout_slots": 20, "minibatch_slots": 80, "updates": 8},
    "eval_episodes": 20,
    "num_env_runners": 0,
}


def build_tiny_task(changes):
    return build_task(apply_changes(TINY, changes))


def train_task(path, task, **hooks):
    path.mkdir(exist_ok=True)
    run_directory = RunDirectory(path)
    run_training(task, run_directory, **hooks)
    return run_directory


@pytest.fixture
def shared_ray(ray_session, monkeypatch):
    """Lets `d2d train` use env runners in the test's process, on the module's Ray."""
    monkeypatch.setattr("rllib_models.commands.ray_session", lambda *args, **kwargs: nullcontext(2))


def parse_events(data):
    """Parse a TensorBoard file. A record is a length and its checksum, then the event and its checksum."""
    while data:
        [size] = struct.unpack("Q", data[:8])
        yield Event.FromString(data[12 : 12 + size])
        data = data[16 + size :]


def read_directory(directory):
    """Read every file. TensorBoard's header holds the time when its file was written, so it is skipped."""
    files = {file.relative_to(directory): file.read_bytes() for file in directory.rglob("[!.]*") if file.is_file()}
    for file in [file for file in files if "tfevents" in file.name]:
        files[file] = b"".join(event.SerializeToString() for event in parse_events(files[file]) if event.step)
    return files


@contextmanager
def open_algorithm(changes):
    algorithm = build_tiny_task(changes).build_algorithm()
    try:
        yield algorithm
    finally:
        algorithm.stop()


def measure_lead(baseline, policy, metric="score"):
    results = evaluate({"policy": policy.contender(), baseline: BASELINES[baseline]}, policy.scenario, 40)
    return results["policy"][metric] - results[baseline][metric]


def measure_lead_over_random(policy, metric="score"):
    return measure_lead("random", policy, metric)


def wait_for_rows(run_directory, count, process, until=lambda row: True):
    """Wait until a running command has written `count` rows of metrics, the last of which satisfies `until`."""
    deadline, file = time.monotonic() + 180, run_directory / "metrics.csv"
    while True:
        lines = list(csv.reader(file.read_text().split("\n")[:-1])) if file.exists() else []
        if len(lines) > count and until(dict(zip(lines[0], map(float, lines[-1]), strict=True))):
            return len(lines) - 1
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.05)

"""Env steps, decisions and training beside an earlier commit's, on one thread: python benchmarks/revision.py REVISION

Each side has its own process, and their samples alternate. Only documented interfaces are used.
"""

import csv
import io
import multiprocessing
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from timing import Timing, describe_machine, print_table, time_interleaved

ROOT = Path(__file__).parents[1]
NUM_SAMPLES, NUM_TRAINING_SAMPLES = 61, 5
EPISODE_SLOTS = 100

type Case = Callable[[], float]
"""Returns one sample of the seconds for a slot of one env."""


def time_episode(run_episode: Callable[[], None], num_envs: int) -> float:
    timing = time_interleaved({0: run_episode}, 1, 0.01, time.process_time)[0]
    return timing.divide_by(EPISODE_SLOTS * num_envs).median_s


def time_decisions(policy: Callable, env: object) -> float:
    (observations, _), total_s = env.reset(seed=0), 0.0
    while env.agents:
        start_s = time.perf_counter()
        actions = policy(observations)
        total_s += time.perf_counter() - start_s
        observations = env.step(actions)[0]
    return total_s / EPISODE_SLOTS


def time_training(*flags: str) -> float:
    from rllib_models.cli import main

    # An earlier commit starts Ray's API server, which contacts cloud metadata addresses.
    disable_api_server = runpy.run_path(str(ROOT / "rllib_models/algorithms/internals.py"))["disable_api_server"]
    with tempfile.TemporaryDirectory() as directory, disable_api_server(), redirect_stdout(io.StringIO()):
        if main(["train", f"--out={directory}/run", "--num-env-runners=0", *flags, "--set", "eval_episodes=1"]):
            raise RuntimeError(f"training with {flags} failed")
        with open(f"{directory}/run/metrics.csv", newline="") as file:
            rows = list(csv.DictReader(file))
    return statistics.median(float(row["iteration_s"]) for row in rows[1:]) / float(rows[0]["steps"])


def build_cases() -> dict[str, Case]:
    from episodes import make_batched_episode, make_parallel_episode

    from d2d_env import MeanActionWrapper, d2d_v0
    from rllib_models import load_policy

    def make_batched_case(num_envs: int, **settings: object) -> Case:
        return partial(time_episode, make_batched_episode(num_envs, **settings), num_envs)

    def make_decision_case(**settings: object) -> Case:
        policy = load_policy("builtin:general")
        return partial(time_decisions, policy, policy.make_env(**settings))

    return {
        "PettingZoo": partial(time_episode, make_parallel_episode(d2d_v0.parallel_env()), 1),
        "With the wrapper": partial(time_episode, make_parallel_episode(MeanActionWrapper(d2d_v0.parallel_env())), 1),
        "Batched, 256": make_batched_case(256),
        "With the mean action": make_batched_case(256, mean_field=True),
        "Batched, 16, with the mean action": make_batched_case(16, mean_field=True),
        "Batched, 16, mobility": make_batched_case(16, mobility=True),
        "Batched, 16, traffic": make_batched_case(16, traffic="poisson"),
        "Batched, 8, 100 pairs share 20 channels": make_batched_case(
            8, access="sharing", num_pairs=100, num_channels=20
        ),
        "Decisions of 1 pair": make_decision_case(num_pairs=1),
        "Decisions of 10 pairs": make_decision_case(),
        "Decisions of 100 pairs on 100 channels": make_decision_case(num_pairs=100, num_channels=100),
        "Training, default": partial(time_training, "--mean-field", "--steps=16000"),
        "Training, population-coded": partial(time_training, "--config=short", "--steps=9600"),
    }


def serve_cases(source_directory: str, connection: Connection) -> None:
    sys.path.insert(0, source_directory)
    from rllib_models.training.cluster import set_ray_environment

    set_ray_environment(local=True)
    cases = build_cases()
    connection.send(list(cases))
    while name := connection.recv():
        connection.send(cases[name]())


def request_sample(connection: Connection, name: str) -> float:
    connection.send(name)
    return connection.recv()


if __name__ == "__main__":
    revision = sys.argv[1]
    earlier = ROOT / "build" / "revisions" / revision  # Kept, with its kernel cache.
    earlier.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "archive", revision], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", earlier], input=archive.stdout, check=True)
    connections = []
    for source_directory in earlier, ROOT:
        parent, child = multiprocessing.Pipe()
        multiprocessing.Process(target=serve_cases, args=(str(source_directory), child), daemon=True).start()
        child.close()
        names = parent.recv()
        connections.append(parent)
    rows = []
    for name in names:
        count = NUM_TRAINING_SAMPLES if name.startswith("Training") else NUM_SAMPLES
        samples = [[request_sample(connection, name) for connection in connections] for _ in range(count)]
        before, after = map(Timing, zip(*samples, strict=True))
        rows.append([name, before, after, f"{after.compute_ratio(before) - 1:+.1%}"])
    print(describe_machine(), "\n")
    print_table(["A slot of one env", revision, "This tree", "Change"], rows)

"""What more runners give, for the default run: python benchmarks/scaling.py [measured] [parts] [wide] [--seconds S]

measured  One process and two runners train to a score. Needs two idle cores.
parts     What a runner and the driver spend on an iteration, for the projection. Needs two idle cores.
wide      One process trains with the batch of 8 and of 64 runners. This counts steps, so the machine may be busy.

A run anneals its learning rate, so the time to a score is the length of the shortest run that ends there. Runs double
in length until the mean over seeds passes the score, and the length is interpolated on a logarithmic axis.

Results are kept in runs/scaling. With --seconds it stops in about that time, and goes on at the next call.
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from timing import describe_machine, print_table

from d2d_env.metrics import evaluate
from rllib_models.algorithms.config import D2DConfig
from rllib_models.learning.scaling import count_rollouts
from rllib_models.tasks.d2d import D2DTask
from rllib_models.training.cluster import ray_session
from rllib_models.training.loop import run_training
from rllib_models.training.metrics_log import read_metrics
from rllib_models.training.run_directory import RunDirectory

OUTPUT_DIRECTORY = Path("runs/scaling")
SCORE = 0.908
DEFAULT = D2DConfig(mean_field=True)
SEEDS = {1: (1, 2, 3), 2: (1, 2, 3), 8: (1, 2, 3), 64: (1,)}  # By the number of runners. Seed 10 served for tuning.
SHORTEST = {1: 51_200, 2: 51_200, 8: 102_400, 64: 409_600}


class OutOfTimeError(Exception):
    """The time for this call is used up."""


def build_wide_task(width: int, **settings: Any) -> D2DTask:
    """One process with the batch, the learning rate and the rollouts of `width` runners."""

    class Wide(D2DConfig):
        @property
        def batch_scale(self) -> int:
            return width

    return D2DTask(Wide(mean_field=True, num_env_runners=0, **settings))


def load_or_train(
    width: int, steps: int, seed: int, is_out_of_time: Callable[[], bool] | None
) -> dict[str, float] | None:
    """One run's score and time. With `is_out_of_time`, it is trained if it is missing."""
    path, timed = OUTPUT_DIRECTORY / f"{width}-{steps}-{seed}", width <= 2
    if not (file := path / "result.json").exists():
        if not is_out_of_time:
            return None
        if is_out_of_time():
            raise OutOfTimeError
        path.mkdir(parents=True, exist_ok=True)
        two = D2DTask(D2DConfig(mean_field=True, num_env_runners=2, steps=steps, seed=seed))
        task = two if width == 2 else build_wide_task(width, steps=steps, seed=seed)
        if not run_training(task, run_directory := RunDirectory(path), should_stop=bool if timed else is_out_of_time):
            raise OutOfTimeError
        policy = task.load_policy(run_directory.read_weights())
        score = evaluate({"policy": policy.contender()}, policy.scenario)["policy"]["score"]
        file.write_text(json.dumps({"score": score, "seconds": read_metrics(path)["elapsed_s"][-1]}))
    return json.loads(file.read_text())


def bracket_score(width: int, is_out_of_time: Callable[[], bool] | None = None) -> dict[int, list[dict[str, float]]]:
    """The runs of each length, from one that ends below the score to one that ends above. Empty if any is missing."""
    runs_by_length: dict[int, list[Any]] = {}
    steps = SHORTEST[width]
    while steps not in runs_by_length:
        runs_by_length[steps] = [load_or_train(width, steps, seed, is_out_of_time) for seed in SEEDS[width]]
        if None in runs_by_length[steps]:
            return {}
        steps = steps * 2 if compute_mean(runs_by_length[steps], "score") < SCORE else steps // 2
    return dict(sorted(runs_by_length.items()))


def compute_mean(runs: list[dict[str, float]], key: str) -> float:
    return float(np.mean([item[key] for item in runs]))


def interpolate_to_score(runs_by_length: dict[int, list[dict[str, float]]]) -> tuple[float, float]:
    """The steps and the seconds that reach the score."""
    scores = [compute_mean(runs, "score") for runs in runs_by_length.values()]
    above = next(number for number, score in enumerate(scores) if score >= SCORE)
    near, lengths = (
        slice(above - 1, above + 1),
        [(steps, compute_mean(runs, "seconds")) for steps, runs in runs_by_length.items()],
    )
    steps, seconds = (math.exp(np.interp(SCORE, scores[near], logs)) for logs in np.log(lengths[near]).T)
    return steps, seconds


def record_calls(runner: Any) -> None:
    """From now on, the runner keeps the seconds and the last result of each kind of work."""
    runner.seconds, runner.last = {"sample": [], "prepare": [], "gradient": []}, {}

    def record_method(name: str, method: Callable) -> Callable:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            runner.last[name] = method(*arguments)
            runner.seconds[name].append(time.perf_counter() - start)
            return runner.last[name]

        return call

    runner.sampler.collect_rollout = record_method("sample", runner.sampler.collect_rollout)
    runner.learner.prepare_batch = record_method("prepare", runner.learner.prepare_batch)
    runner.compute_gradient = record_method("gradient", runner.compute_gradient)


def replay_last_results(runner: Any) -> None:
    """From now on, it responds immediately with its last results."""
    runner.sampler.collect_rollout, runner.learner.prepare_batch, runner.compute_gradient = (
        lambda *arguments, result=runner.last[name]: result for name in ("sample", "prepare", "gradient")
    )


def measure_parts() -> dict[str, Any]:
    """Real runners' work, and the real driver's cost for any number of them. Two runners answer for all at once."""
    # With half the cells and half the minibatch, each of two runners does just what one of 8 or 64 would.
    half = {key: getattr(DEFAULT.ppo, key) // 2 for key in ("num_envs", "minibatch_slots")}
    halves = D2DConfig(mean_field=True, num_env_runners=2, ppo=half)
    algorithm, one = D2DTask(halves).build_algorithm(), D2DTask(DEFAULT).build_algorithm()

    def call_on_runners(function: Callable) -> list[Any]:
        return algorithm.env_runner_group.foreach_env_runner(function, local_env_runner=False)

    def time_iteration(algorithm: Any, repeats: int) -> tuple[float, float]:
        """The median time, and the driver's CPU time in all its threads."""
        samples = []
        for _ in range(repeats):
            start = np.array([time.perf_counter(), time.process_time()])
            algorithm.train()
            samples.append([time.perf_counter(), time.process_time()] - start)
        wall_s, cpu_s = np.median(samples, axis=0).tolist()
        return wall_s, cpu_s

    def simulate_runners(runners: int) -> None:
        algorithm.runners.handles = {number: real[number % 2] for number in range(runners)}

    real = list(algorithm.runners.handles.values())
    call_on_runners(record_calls)
    turns = [(time_iteration(one, 5)[0], time_iteration(algorithm, 5)[0]) for _ in range(6)]
    parts: dict[str, Any] = dict(zip(("one_s", "two_s"), np.median(turns, axis=0), strict=True))
    seconds = call_on_runners(lambda runner: runner.seconds)  # The first calls load the kernels.
    parts["sample_s"] = [
        a + b for item in seconds for a, b in zip(item["sample"][1:], item["prepare"][1:], strict=True)
    ]
    parts["gradient_s"] = [value for item in seconds for value in item["gradient"][1:]]
    call_on_runners(replay_last_results)
    for runners in 1, 8, 64:
        simulate_runners(runners)
        parts[f"messages_{runners}"] = time_iteration(algorithm, 11)
    algorithm.stop()
    return parts


def project_iteration(parts: dict[str, Any], runners: int) -> tuple[float, float, float]:
    """An iteration's seconds in the slowest runner of each round, in the driver, and in transit. None overlap."""
    rng, ppo = np.random.default_rng(0), DEFAULT.ppo
    updates = ppo.epochs * math.ceil(ppo.num_envs * ppo.rollout_slots / ppo.minibatch_slots)
    slowest = (
        rounds * rng.choice(parts[name], (10_000, runners)).max(axis=1).mean()
        for name, rounds in (("sample_s", count_rollouts(ppo, runners)), ("gradient_s", updates))
    )
    wall_s, cpu_s = parts["messages_1"]
    return sum(slowest), parts[f"messages_{runners}"][1], wall_s - cpu_s


def print_report() -> None:
    brackets = {width: runs_by_length for width in SEEDS if (runs_by_length := bracket_score(width))}
    rows = [
        [
            width,
            f"{steps:,}",
            ", ".join(f"{item['score']:.3f}" for item in runs),
            f"{compute_mean(runs, 'seconds'):.1f}",
        ]
        for width, runs_by_length in brackets.items()
        for steps, runs in runs_by_length.items()
    ]
    print(describe_machine(), "\n")
    print_table(["Runners", "Steps", "Scores", "Seconds here"], rows)
    reached = {width: interpolate_to_score(runs_by_length) for width, runs_by_length in brackets.items()}
    if not {1, 2} <= reached.keys():
        return
    rates = {
        width: [
            DEFAULT.env.num_pairs * sum(brackets[width]) / sum(item["seconds"] for item in runs)
            for runs in zip(*brackets[width].values(), strict=True)
        ]
        for width in (1, 2)
    }
    rows = [
        [
            width,
            ", ".join(f"{rate:,.0f}" for rate in rates[width]),
            f"{np.mean(rates[width]) / np.mean(rates[1]):.2f}×",
            f"{reached[width][0]:,.0f}",
            f"{reached[width][1]:.1f}",
            f"{reached[1][1] / reached[width][1]:.2f}×",
        ]
        for width in (1, 2)
    ]
    print_table(["Measured", "Decisions a second, by seed", "", f"Steps to {SCORE}", "Seconds", ""], rows)
    if not (OUTPUT_DIRECTORY / "parts.json").exists():
        return
    parts, rows = json.loads((OUTPUT_DIRECTORY / "parts.json").read_text()), []
    for width in 8, 64:
        seconds, steps = project_iteration(parts, width), reached.get(width, [math.nan])[0]
        speed = width * parts["one_s"] / sum(seconds)
        updates = steps / width / DEFAULT.ppo.minibatch_slots
        rows.append([width, *(f"{1000 * part:.0f}" for part in seconds), f"{speed:.1f}×", f"{updates:.0f}"])
        rows[-1].append(f"{speed * reached[1][0] / steps:.1f}×")
    print(
        f"An iteration takes {1000 * parts['one_s']:.0f} ms in one process, and {1000 * parts['two_s']:.0f} ms on two"
    )
    print_table(["Projected", "Runners, ms", "Driver, ms", "Transit, ms", "Decisions", "Updates", "Sooner"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", default=["measured", "parts", "wide"])
    parser.add_argument("--seconds", type=float, default=math.inf)
    args, started = parser.parse_args(), time.monotonic()
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with ray_session(None, 0 if args.studies == ["wide"] else 2):
        if "parts" in args.studies and not (OUTPUT_DIRECTORY / "parts.json").exists():
            (OUTPUT_DIRECTORY / "parts.json").write_text(json.dumps(measure_parts()))
        try:
            for width in SEEDS:
                if ("measured" if width <= 2 else "wide") in args.studies:
                    bracket_score(width, lambda: time.monotonic() - started > args.seconds)
        except OutOfTimeError:
            print("Stopped for time; call again to go on\n")
    print_report()

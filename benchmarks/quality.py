"""The scores in the docs: python benchmarks/quality.py [STUDY ...]

Trains every run of the chosen studies, or of all, one per CPU. Finished runs are kept in runs/quality, and a stopped
one goes on from its checkpoint. Training seeds 0, 10 and 11, and the episodes of seeds 5,000 on, served for tuning.
"""

import json
import subprocess
import sys
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import print_table

from d2d_env.baselines import baselines_for
from d2d_env.metrics import TEST_SEED, evaluate, record_episodes, run_episodes
from d2d_env.observations import get_observation_size
from rllib_models import load_policy
from rllib_models.actors.actor import Actor
from rllib_models.energy import measure_energy
from rllib_models.studies.analysis import format_mean
from rllib_models.studies.jobs import Job, check_jobs, require_all_done, run_jobs
from rllib_models.tasks.base import Task
from rllib_models.training.config import Values, apply_changes, build_task, find_config, read_values
from rllib_models.training.metrics_log import read_metrics
from rllib_models.training.new_run import NewRun, create_run
from rllib_models.training.run_directory import RunDirectory

OUTPUT_DIRECTORY = Path("runs/quality").resolve()
MLP = {"actor.kind": "mlp"}
HEAVY, ERROR = {"env.traffic.packets_per_s": 7290}, {"env.csi_error_db": 3, "steps": 96_000}
EXAMPLES = Path(__file__).parents[1] / "examples/networks.py"


def build_settings(config: str | None, *changes: Values) -> Values:
    values = read_values(find_config(config)) if config else {"mean_field": True}
    return apply_changes(values, {key: value for change in changes for key, value in change.items()})


def build_ablation(changes: Values) -> Values:
    return build_settings(None, {"steps": 48_000}, changes)


def build_low_energy(changes: Values) -> Values:
    return build_settings("low_energy", changes)


def build_downlinks(cells: int, links: int, channels: int) -> Values:
    sizes = {"env.num_base_stations": cells, "env.num_pairs": links, "env.num_channels": channels}
    return build_settings("multicell", sizes, {"steps": 120_000 if links == 20 else 64_000, "eval_episodes": 200})


STUDIES: dict[str, tuple[int, dict[str, Values]]] = {
    "crowded": (5, {"Spiking": build_settings("crowded")}),
    "fair": (3, {"Spiking": build_settings("fair")}),
    "ablation": (
        3,
        {
            "Everything": build_ablation({}),
            "Plain PPO": build_ablation({"ppo.exact": False}),
            "No later slots or critic": build_ablation({"ppo.gamma": 0}),
            "No rivals": build_ablation({"ppo.rival_weight": 0}),
            "Features in decibels": build_ablation({"actor.features": "decibels"}),
            "No memory": build_ablation({"actor.memory": False}),
            "Neurons keep no voltage": build_ablation({"actor.event.leaky_share": 0}),
            "No mean field": build_ablation({"mean_field": False}),
            "Population coding": build_ablation({"actor.event_driven": False}),
            "MLP": build_ablation(MLP),
        },
    ),
    "own": (3, {name: build_ablation({"actor.network": f"{EXAMPLES}:{name}"}) for name in ("GRU", "Attention")}),
    "dense": (3, {"Spiking": build_settings("dense")}),
    "adhoc": (3, {"Spiking": build_settings("adhoc")}),
    "multicell": (
        3,
        {str(size): build_downlinks(*size) for size in ((5, 20, 1), (5, 20, 4), (10, 50, 5), (10, 50, 10))},
    ),
    "traffic": (
        3,
        {
            "4,050 packets/s": build_settings("traffic"),
            "7,290 packets/s": build_settings("traffic", HEAVY),
            "4,050 packets/s, 3 dB of error": build_settings("traffic", ERROR),
            "7,290 packets/s, 3 dB of error": build_settings("traffic", HEAVY, ERROR),
        },
    ),
    "mobile": (3, {"3 km/h": build_settings("mobile"), "15 km/h": build_settings("mobile", {"env.speed_kmh": 15})}),
    "highway": (3, {"Spiking": build_settings("highway")}),
    "energy": (
        3,
        {
            "Spiking, low_energy": build_low_energy({}),
            "MLP on comparators, 4 hidden": build_low_energy(MLP | {"actor.event_driven": True, "actor.hidden": [4]}),
            "MLP on comparators, none hidden": build_low_energy(MLP | {"actor.event_driven": True, "actor.hidden": []}),
            "MLP, 4 hidden": build_low_energy(MLP | {"actor.hidden": [4]}),
        },
    ),
}


def list_run_directories(study: str, name: str) -> list[Path]:
    stem = "".join(letter if letter.isalnum() else "_" for letter in name)
    return [OUTPUT_DIRECTORY / study / stem / str(seed) for seed in range(1, STUDIES[study][0] + 1)]


def plan_jobs(study: str, name: str) -> list[Job]:
    values = STUDIES[study][1][name] | {"num_env_runners": 0}
    return [
        Job(path, NewRun(build_task(values | {"seed": int(path.name)}))) for path in list_run_directories(study, name)
    ]


def evaluate_run(task: Task, run_directory: RunDirectory) -> dict[str, Any]:
    """Play the policy alone. The baselines and the reference are played once for all runs of a scenario."""
    config, policy = task.config, task.load_policy(run_directory.read_weights())
    own = record_episodes(
        policy.contender(), policy.scenario, range(TEST_SEED, TEST_SEED + config.eval_episodes)
    ).to_dict()
    results = {"scores": {"policy": own}, "energy": None if config.actor.network else measure_energy(policy)}
    run_directory.evaluation_file.write_text(json.dumps(results))
    return results


def evaluate_baselines(task: Task) -> dict[str, dict[str, Any]]:
    """The decentralised ones, FPLinQ where links are on or off, and last the reference, except for downlinks."""
    scenario, episodes = task.config.env, task.config.eval_episodes
    file = OUTPUT_DIRECTORY / f"{sha256(f'{scenario.model_dump_json()} {episodes}'.encode()).hexdigest()[:16]}.json"
    if not file.exists():
        centralised_names = {"fplinq"} if scenario.num_power_levels == 1 else set()
        rivals = {
            name: one for name, one in baselines_for(scenario).items() if not one.central or name in centralised_names
        }
        if scenario.downlink:  # Its published figures are rates, and the reference would take an hour.
            priced = "priced-best-response"
            played = {
                priced: record_episodes(rivals[priced], scenario, range(TEST_SEED, TEST_SEED + episodes)).to_dict()
            }
        else:
            played = evaluate(rivals, scenario, episodes)
        file.write_text(json.dumps(played))
    return json.loads(file.read_text())


def select_columns(task: Task) -> list[str]:
    if task.config.env.traffic:
        return ["delivery_ratio", "p95_delay_ms", "mean_delay_ms", "cu_rate"]
    if task.config.env.downlink:
        return ["d2d_rate"]
    return ["score", "collision_rate", "starved_share", "d2d_rate"]


def format_rows(runs: dict[str, list[Job]]) -> Iterator[list[str]]:
    """Each variant over its seeds, and after the last variant of a scenario its baselines over their episodes."""
    tasks = [some[0].run.task for some in runs.values()]
    for (name, some), task, following in zip(runs.items(), tasks, [*tasks[1:], None], strict=True):
        results, rivals = [job.read_results() for job in some], evaluate_baselines(task)
        own, best = [one["scores"]["policy"] for one in results], list(rivals.values())[-1]["gain"]
        values = [
            np.array([one["gain"] / best if key == "score" else one[key] for one in own])
            for key in select_columns(task)
        ]
        nj = np.array([one["energy"]["whole_pj"] / 1000 for one in results if one["energy"]])
        seconds = np.mean([read_metrics(job.path)["elapsed_s"][-1] for job in some])
        costs = format_mean(nj, 2) if len(nj) else "", f"{seconds:.0f}"
        yield [f"**{name}**", *(format_mean(one, 4) for one in values), *costs]
        if following is None or following.config.env != task.config.env:
            for rival, one in rivals.items():
                yield [
                    rival,
                    *(f"{one[key]:.4f} ± {one[f'{key}_interval']:.4f}" for key in select_columns(task)),
                    "",
                    "",
                ]


def print_study(title: str, runs: dict[str, list[Job]]) -> None:
    first = next(iter(runs.values()))
    print(f"{title}: {len(first)} training seeds\n")
    print_table(["", *select_columns(first[0].run.task), "nJ, network alone", "Training, s"], format_rows(runs))


def train_jobs(groups: Iterable[list[Job]]) -> None:
    check_jobs(every := [job for group in groups for job in group])
    require_all_done(run_jobs(every, evaluate_run))


def run_default_command() -> None:
    """The README's command itself, one seed at a time, on every core."""
    runs = [
        Job(OUTPUT_DIRECTORY / "default" / str(seed), NewRun(build_task(build_settings(None)))) for seed in range(1, 6)
    ]
    for job in runs:
        if not job.is_done:
            start, script = time.perf_counter(), Path(__file__).parents[1] / "train_rllib.py"
            flags = ["--algo", "ppo", "--mean-field", "--seed", job.path.name, "--out", job.path]
            flags = ["--resume", job.path] if RunDirectory(job.path).config_file.exists() else flags
            subprocess.run([sys.executable, script, *flags], check=True, stdout=subprocess.DEVNULL)
            print(f"Seed {job.path.name} took {time.perf_counter() - start:.0f} s in all")
    print_study("default", {"Spiking": runs})
    metrics = [read_metrics(job.path) for job in runs]
    for end_s in 10, 20, 30:
        scores = [one["score"][(one["elapsed_s"] > end_s - 5) & (one["elapsed_s"] <= end_s)].mean() for one in metrics]
        print(f"The score of training's own episodes in the 5 s up to {end_s} s: {format_mean(np.array(scores), 3)}")
    slots = []
    for job in runs:
        policy = load_policy(job.path)
        gain = run_episodes(policy.contender(), policy.scenario, range(TEST_SEED, TEST_SEED + 200))[0].mean(axis=1)
        slots.append(1 + int(np.argmax(gain >= 0.9 * gain[50:].mean())))
    print(f"Slots to 90% of the steady gain, by seed: {slots}\n")


def run_fine_tuning() -> None:
    """At 180 kHz: from scratch for the default length, and from the default command's runs for under a third of it."""
    changes, runs = {"env.bandwidth_hz": 180e3, "num_env_runners": 0}, defaultdict(list)
    for seed in 1, 2, 3:
        own, source = changes | {"seed": seed}, str(OUTPUT_DIRECTORY / "default" / str(seed))
        starts = {"From scratch": NewRun(build_task(build_settings(None, own)))}
        flags = Namespace(source=source, config=None, allow_imports=False)
        starts["Tuned for 128,000 steps"] = create_run(flags, own | {"steps": 128_000})
        for number, (name, start) in enumerate(starts.items()):
            runs[name].append(Job(OUTPUT_DIRECTORY / "tuning" / str(number) / str(seed), start))
    train_jobs(runs.values())
    print_study("tuning", runs)


def evaluate_untrained() -> None:
    task, policies = build_task(build_settings(None)), {}
    scenario = task.config.env
    for seed in range(1, 4):
        torch.manual_seed(seed)
        actor = Actor(scenario, task.config.actor, get_observation_size(scenario, True), True)
        policies[str(seed)] = task.load_policy(actor.state_dict())
    scores = evaluate(policies, scenario)
    print(f"Untrained: {format_mean(np.array([scores[seed]['score'] for seed in policies]), 3)}\n")


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["default", "tuning", *STUDIES]
    studies = {
        study: {name: plan_jobs(study, name) for name in STUDIES[study][1]}
        for study in chosen
        if study not in ("default", "tuning")
    }
    train_jobs(group for runs in studies.values() for group in runs.values())
    if {"default", "tuning"} & set(chosen):
        run_default_command()
    if "tuning" in chosen:
        run_fine_tuning()
    for study, runs in studies.items():
        print_study(study, runs)
    if "ablation" in chosen:
        evaluate_untrained()

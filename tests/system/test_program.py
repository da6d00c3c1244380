"""Actors under `torch.export`."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from untrained import POPULATION, make_untrained_policy, make_untrained_run

from d2d_env import BatchedD2DEnv
from rllib_models import load_policy
from rllib_models.actors.actor import Memory
from rllib_models.cli import main
from rllib_models.export import build_torch_program

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning", "error::FutureWarning")

NETWORKS = Path(__file__).parents[2] / "examples" / "networks.py"
CELL = {"num_channels": 4, "num_pairs": 5, "num_power_levels": 2, "max_cycles": 6}
ACTORS = {
    "population": POPULATION,
    "probabilistic": POPULATION | {"spiking": {"coding": "probabilistic"}},
    "flat, one for each pair": {"form": "flat", "shared": False},
    "mlp": {"kind": "mlp", "features": "decibels"},
    "comparators and mlp": {"kind": "mlp", "event_driven": True, "features": "decibels"},
    "attention": {"network": f"{NETWORKS}:Attention", "features": "decibels"},
    "gru": {"network": f"{NETWORKS}:GRU"},
}

TORCH_ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["d2d_env", "rllib_models", "numba", "ray"]))
import torch
program = torch.export.load("actor.pt2")
compute_actions = program.module()
for slots in map(torch.tensor, json.load(sys.stdin)):
    memory, results = torch.zeros(*slots.shape[1:3], *program.example_inputs[0][1].shape[2:]), []
    for obs in slots:
        probabilities, actions, memory = compute_actions(obs, memory)
        results.append([probabilities.tolist(), actions.tolist()])
    print(json.dumps(results))
"""


def generate_slots(policy, num_envs, slots=9):
    """Yield each slot's observations, the actor's channel probabilities, and the policy's sampled actions."""
    env, memory = BatchedD2DEnv(num_envs, mean_field=True, **dict(policy.scenario)), Memory()
    obs, state, rng = env.reset(0)[0], policy.get_initial_state(num_envs), np.random.default_rng(0)
    for _ in range(slots):
        with torch.no_grad():
            step = policy.actor.step(torch.from_numpy(obs), memory)
        actions, state = policy.compute_actions(obs, state, rng)
        yield torch.from_numpy(obs), policy.actor.distribution(step.inputs).channel_probs.numpy(), actions
        obs, memory = env.step(actions)[0], step.memory


def assert_results_match(slots, results):
    """Allow 3% of decisions to differ, since rounding can flip a spike or a comparator bit."""
    matches = []
    for (_, probabilities, sampled), (actual_probabilities, actual_actions) in zip(slots, results, strict=True):
        close = np.abs(np.array(actual_probabilities) - probabilities).max(axis=-1) < 1e-4
        matches.append(close & (np.array(actual_actions) == sampled[..., None]).any(axis=-1))
    assert np.mean(matches) > 0.97


def test_exported_file_runs_with_torch_alone_for_other_pair_counts(tmp_path):
    run = make_untrained_run(tmp_path / "run", CELL)
    assert main(["export", str(run), "--format=torch", "--out", str(tmp_path / "actor.pt2")]) == 0
    assert str(NETWORKS.parents[1]).encode() not in (tmp_path / "actor.pt2").read_bytes()
    policy = load_policy(run)
    cases = [list(generate_slots(policy.on(policy.scenario.replace(num_pairs=count)), 1, 12)) for count in (1, 8)]
    stdin = json.dumps([[obs.tolist() for obs, *_ in slots] for slots in cases])
    command = sys.executable, "-W", "error", "-c", TORCH_ALONE
    process = subprocess.run(command, input=stdin, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for slots, line in zip(cases, process.stdout.splitlines(), strict=True):
        assert_results_match(slots, json.loads(line))


@pytest.mark.parametrize("name", ACTORS)
def test_program_matches_policy_for_many_pairs_and_for_one(name):
    policy = make_untrained_policy(CELL, **ACTORS[name])
    torch.export.save(build_torch_program(policy.actor), file := io.BytesIO())
    assert str(NETWORKS.parents[1]).encode() not in file.getvalue()
    program, slots = torch.export.load(io.BytesIO(file.getvalue())), list(generate_slots(policy, 3))
    compute_actions = program.module()
    for batch in np.s_[:, :], np.s_[:1, : policy.actor.groups]:
        selected, results = [[values[batch] for values in slot] for slot in slots], []
        memory = torch.zeros(*selected[0][0].shape[:2], *program.example_inputs[0][1].shape[2:])
        for obs, *_ in selected:
            probabilities, actions, memory = compute_actions(obs, memory)
            results.append((probabilities.tolist(), actions.tolist()))
        assert_results_match(selected, results)


@pytest.mark.parametrize("name", ["event-driven", *ACTORS])
def test_actor_module_passes_torch_export(name):
    policy = make_untrained_policy(CELL, **ACTORS.get(name, {}) | ({"features": "decibels"} if name == "gru" else {}))
    (first, *_), (second, *_) = generate_slots(policy, 2, 2)
    exported = torch.export.export(policy.actor, (first,)).module()
    torch.testing.assert_close(exported(second), policy.actor(second), atol=1e-4, rtol=1e-4)

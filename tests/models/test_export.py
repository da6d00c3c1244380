"""`d2d export`: other libraries run the file as the actor runs, and bad input is refused."""

import errno
import json
import os
import re
import shlex
from itertools import pairwise
from pathlib import Path
from unittest import mock

import gymnasium
import nir
import numpy as np
import pytest
import torch
from env_cases import GRID
from gymnasium.spaces import flatdim
from snntorch.import_nir import import_from_nir
from untrained import POPULATION, make_untrained_policy, make_untrained_run

from rllib_models import load_policy
from rllib_models.actors.actor import LOGIT_GAIN, Memory
from rllib_models.actors.settings import get_default_features
from rllib_models.cli import main
from rllib_models.energy import generate_actor_steps
from rllib_models.export import build_nir_graph
from rllib_models.training.config import build_task
from rllib_models.training.run_directory import RunDirectory

# Norse 1.1 applies torch.jit.script on import, which torch no longer has. Without it, the same code runs eagerly.
with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
    import norse.torch

pytestmark = pytest.mark.filterwarnings("ignore:nirtorch.load is being deprecated")

PAGE = (Path(__file__).parents[2] / "docs" / "export.md").read_text(encoding="utf-8")

CASES = {
    "default": ({}, {}, None),
    "deep": (
        {"num_channels": 3},
        {"hidden": [12, 9], "spiking": {"time_steps": 7, "current_decay": 0.3, "voltage_decay": 0.9, "threshold": 0.7}},
        None,
    ),
    "no decay": (
        {"num_channels": 6},
        {"hidden": [], "spiking": {"current_decay": 0, "voltage_decay": 0, "threshold": 0.2}},
        None,
    ),
    "probabilistic": ({"num_channels": 6}, {"spiking": {"coding": "probabilistic"}}, None),
    "flat": ({}, {"form": "flat", "features": None}, None),
    "paper, pair 2": ({"preset": "paper", "num_pairs": 3}, {"features": None}, 2),
}


def export_nir(run, out, *options):
    return main(["export", str(run), "--format", "nir", "--out", str(out), *map(str, options)])


def calibrate_silent_logit(run):
    """Set the logit of silence within the range of the best channels' logits, so that both get chosen."""
    policy, weights = load_policy(run), RunDirectory(run).read_weights()
    best = next(generate_actor_steps(policy, 20, 1)).inputs[..., : policy.scenario.num_channels].amax(dim=-1)
    weights["silent_logit"][:] = best.quantile(0.2).item() / LOGIT_GAIN - 1e-4
    RunDirectory(run).write_checkpoint({}, weights)


def load_norse(graph):
    """Norse casts arrays to float32, and leaves tensors as they are."""
    for node in graph.nodes.values():
        vars(node).update({key: torch.from_numpy(a) for key, a in vars(node).items() if isinstance(a, np.ndarray)})
    return norse.torch.from_nir(graph, dt=graph.metadata["dt_s"])


def load_snntorch(graph):
    """snnTorch's spikes are always float32, so each layer casts its input."""
    module = import_from_nir(graph).double()
    for layer in module.children():
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    return module


def run_imported_graph(load, graph, spikes):
    """The spikes (T, R, neurons) of each CubaLIF node, from input spikes of that form."""
    names = [name for name, node in graph.nodes.items() if isinstance(node, nir.CubaLIF)]
    module, trains, state = load(graph), {name: [] for name in sorted(names)}, ()
    for name, train in trains.items():
        module.get_submodule(name).register_forward_hook(
            lambda _, __, out, train=train: train.append(out[0] if isinstance(out, tuple) else out)
        )
    with torch.no_grad():
        for step in torch.from_numpy(spikes):
            _, *state = module(step, *state)
    return [torch.stack(train).double().numpy() for train in trains.values()]


def encode_inputs(meta, rows):
    """Regular coding of inputs (R, F), from the file alone."""
    encoder = meta["encoder"]
    intensity = np.exp(-((rows[..., None] - encoder["mu"]) ** 2) / (2 * encoder["sigma"] ** 2)).reshape(len(rows), -1)
    charge, spikes = encoder["first_charge"] * encoder["charge_per_spike"], []
    for _ in range(meta["time_steps"]):
        charge = charge + intensity
        spikes.append(1.0 * (charge >= encoder["charge_per_spike"]))
        charge = charge - spikes[-1] * encoder["charge_per_spike"]
    return np.array(spikes)


def decode_outputs(meta, spikes):
    """The inputs of the action's distribution and the greedy actions, from the file alone."""
    decoder, action = meta["decoder"], meta["action"]
    channels, levels = action["num_channels"], action["num_power_levels"]
    outputs = (spikes.mean(axis=0).reshape(-1, *decoder["weight"].shape) * decoder["weight"]).sum(-1) + decoder["bias"]
    logits, locations = (
        outputs.T.reshape(2, -1, channels) if meta["form"] == "per_channel" else np.hsplit(outputs, [channels])
    )
    if action["allow_silence"]:
        logits = np.insert(logits, channels, action["silent_logit"], axis=1)
    channel = logits.argmax(axis=1)
    location = action["gain"] * locations[np.arange(len(channel)), np.minimum(channel, locations.shape[1] - 1)]
    level = np.clip(np.round(levels ** ((location + 1) / 2)), 1, levels)
    inputs = action["gain"] * np.hstack([logits, locations, np.full((len(logits), 1), action["log_sharpness"])])
    return inputs, np.where(channel == channels, channels * levels, channel * levels + level - 1)


@pytest.mark.parametrize("load", [load_norse, load_snntorch])
@pytest.mark.parametrize("case", CASES)
def test_importer_matches_population_coded_spikes_and_actions(tmp_path, case, load):
    env, settings, pair = CASES[case]
    run = make_untrained_run(tmp_path / "run", env, **POPULATION | settings)
    calibrate_silent_logit(run)
    assert export_nir(run, tmp_path / "actor.nir", *(["--pair", pair] if pair else [])) == 0
    policy, group = load_policy(run), pair or 0
    features = torch.cat(
        [step.features for step in generate_actor_steps(policy, 50 if pair else 5, 20)], dim=2
    ).double()
    actor = policy.actor.double()
    with torch.no_grad():
        encoded, *expected = (t[:, group].mT.numpy() for t in actor.network.compute_spike_trains(features.flatten(2)))
        inputs = actor.compute_logits(features)[:, group]
    actions = actor.distribution(inputs).mode().numpy()
    assert len(actions) == 1000
    assert len(set(actions)) > 3
    assert all(0 < train.mean() < 1 for train in expected)

    graph = nir.read(tmp_path / "actor.nir")
    meta = graph.metadata
    regular = meta["encoder"]["coding"] == "regular"
    actual = run_imported_graph(
        load, graph, encode_inputs(meta, features[group].flatten(1).T.numpy()) if regular else encoded
    )
    assert [np.count_nonzero(a != b) for a, b in zip(actual, expected, strict=True)] == [0] * len(expected)
    actual_inputs, actual_actions = decode_outputs(meta, actual[-1])
    np.testing.assert_allclose(actual_inputs, inputs, atol=1e-12)
    np.testing.assert_array_equal(actual_actions, actions)


@pytest.mark.parametrize("load", [load_norse, load_snntorch])
@pytest.mark.parametrize("settings", [{}, {"hidden": [5], "event": {"comparators": 2, "leaky_share": 0.6}}], ids=str)
def test_importer_matches_event_driven_actor_over_an_episode(tmp_path, settings, load):
    run = make_untrained_run(tmp_path / "run", {"num_channels": 6, "num_pairs": 4}, **settings)
    assert export_nir(run, tmp_path / "actor.nir") == 0
    policy, graph = load_policy(run), nir.read(tmp_path / "actor.nir")
    meta, steps = graph.metadata, list(generate_actor_steps(policy, 2, 60))
    assert (meta["keeps_state"], meta["time_steps"]) == (True, 1)
    x, network = torch.stack([step.features[0] for step in steps], dim=1).double(), policy.actor.double().network
    with torch.no_grad():
        state, mask = x.new_zeros(8, 6, network.state_size), torch.ones(60, 8)
        expected, memoryless = (
            network.compute_spike_trains(x, state, on)[0].flatten(1, 2).numpy() for on in (mask, 0 * mask)
        )
        inputs = policy.actor.compute_logits(x.flatten(1, 2)[None], state, mask)[:, 0].numpy()
    assert (expected != memoryless).any()
    bits = x.flatten(2).permute(1, 2, 0).numpy()[..., None] >= meta["encoder"]["thresholds"]
    [actual] = run_imported_graph(load, graph, 1.0 * bits.reshape(60, 48, -1))
    np.testing.assert_array_equal(actual, expected)
    outputs = meta["action"]["gain"] * (actual @ meta["decoder"]["weight"].T + meta["decoder"]["bias"]).reshape(
        -1, 6, 2
    )
    np.testing.assert_allclose([outputs[..., 0], outputs[..., 1]], [inputs[:, :6], inputs[:, 7:13]], atol=1e-5)


def test_a_voltage_exactly_at_the_threshold_fires():
    actor = make_untrained_policy(event_driven=False, hidden=[], spiking={"threshold": 0.5}).actor
    actor.network.layers[0].bias.data[:] = 0.5
    (spikes,) = run_imported_graph(load_norse, build_nir_graph(actor), np.zeros((1, 1, actor.network.sizes[0])))
    assert spikes.all()


def test_metadata_holds_capped_sharpness_per_pair():
    policy = make_untrained_policy({"num_pairs": 2}, shared=False)
    policy.actor.log_sharpness.data[:, 0, 0] = torch.tensor([0.125, 3])
    used = next(generate_actor_steps(policy, 1, 1)).inputs[0, :, -1].tolist()
    assert used[0] == 0.125 * LOGIT_GAIN < used[1] < 3 * LOGIT_GAIN
    actions = [build_nir_graph(policy.actor, pair).metadata["action"] for pair in (0, 1)]
    assert [action["gain"] * action["log_sharpness"] for action in actions] == used


def test_metadata_holds_features_and_scenario(tmp_path):
    run = make_untrained_run(tmp_path / "run", {"num_pairs": 4})
    export_nir(run, tmp_path / "actor.nir")
    meta, scenario = nir.read(tmp_path / "actor.nir").metadata, load_policy(run).scenario
    assert tuple(meta["features"].split(",")) == get_default_features(scenario)
    assert scenario.model_validate_json(meta["scenario"]) == scenario
    assert meta["mean_field"]


@pytest.mark.parametrize("case", ["tracks", "gains"])
def test_metadata_omits_recording_path(tmp_path, case):
    run = make_untrained_run(tmp_path / "run", GRID[case])
    assert export_nir(run, tmp_path / "actor.nir") == 0
    assert str(tmp_path).encode() not in (tmp_path / "actor.nir").read_bytes()
    name = json.loads(nir.read(tmp_path / "actor.nir").metadata["scenario"])[case]
    assert name in [file.name for file in run.iterdir()]


@pytest.mark.parametrize(
    ("env", "settings", "options", "message"),
    [
        ({}, {"kind": "mlp"}, [], "not the MLP"),
        ({"num_pairs": 3}, {"shared": False}, [], "choose one with --pair, from 0 to 2"),
        ({"num_pairs": 3}, {"shared": False}, ["--pair", 3], "no pair 3"),
        ({}, {}, ["--pair", -1], "no pair -1"),
        ({}, {}, ["--pair", 0, "--format", "torch"], "--pair is for NIR"),
    ],
)
def test_invalid_request_is_refused_and_writes_nothing(tmp_path, capsys, env, settings, options, message):
    run = make_untrained_run(tmp_path / "run", env, **settings)
    assert export_nir(run, tmp_path / "actor.nir", *options) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [run]


def test_a_dqn_run_is_an_error(tmp_path, capsys):
    config, env = build_task({"algo": "dqn"}).config, gymnasium.make("d2d_env:NeuronBalance-v0")
    sizes = [flatdim(env.observation_space), *config.network.hidden, flatdim(env.action_space)]
    network = torch.nn.Sequential(*(torch.nn.Linear(*pair) for pair in pairwise(sizes)))
    RunDirectory(tmp_path).write_config(config)
    RunDirectory(tmp_path).write_checkpoint({}, {name: w.numpy() for name, w in network.state_dict().items()})
    assert export_nir(tmp_path, tmp_path / "actor.nir") == 1
    assert "DQN run" in capsys.readouterr().err


def test_existing_file_is_not_overwritten(tmp_path, capsys):
    run = make_untrained_run(tmp_path / "run")
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    before = {file: file.read_bytes() for file in run.iterdir()}
    for out in *before, run, tmp_path / "link":
        assert export_nir(run, out) == 1
        assert f"{out} exists" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in run.iterdir()} == before


def test_a_full_disk_leaves_no_file(tmp_path, capsys, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = make_untrained_run(tmp_path / "run")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert export_nir(run, tmp_path / "actor.nir") == 1
    assert "No space left" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [run]


def test_export_requires_allow_imports_and_ignores_checkpoint(tmp_path, capsys):
    run = make_untrained_run(tmp_path / "run", {"reward": "d2d_env.rewards:marginal"})
    (run / "checkpoint.pkl").write_bytes(b"not a pickle")
    assert export_nir(run, tmp_path / "actor.nir") == 1
    assert "--allow-imports" in capsys.readouterr().err
    assert export_nir(run, tmp_path / "actor.nir", "--allow-imports") == 0


def test_documented_code_matches_actor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calibrate_silent_logit(make_untrained_run(tmp_path / "runs" / "first", {"max_cycles": 9}))
    for command in re.findall(r"^d2d (export .*)$", PAGE, re.MULTILINE):
        assert main(shlex.split(command)) == 0
    names = {}
    for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(block, names)
    policy, memory = load_policy("runs/first"), Memory()
    env = policy.make_env()
    obs, _ = env.reset(seed=0)
    while env.agents:  # The example's episode again.
        step = policy.actor.step(torch.from_numpy(obs["pair_0"]), memory)
        obs, memory = env.step(policy(obs))[0], step.memory
    expected = policy.actor.distribution(step.inputs.detach())
    assert names["actions"].tolist() == expected.compute_median_actions().tolist()
    assert names["probabilities"] == pytest.approx(expected.channel_probs.numpy(), abs=1e-5)
    assert names["action"] in names["actions"]

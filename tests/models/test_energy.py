"""Operation counts against worked examples and NeuroBench, and their output in the evaluation and the report."""

import json

import numpy as np
import pytest
import torch
from neurobench.metrics.workload import SynapticOperations
from neurobench.models import TorchModel
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from untrained import POPULATION, make_task_and_weights, make_untrained_policy, make_untrained_run

from rllib_models.actors.mlp import MLP
from rllib_models.cli import main
from rllib_models.energy import build_energy_table, count_feature_operations, generate_actor_steps, measure_energy
from rllib_models.spiking.network import PopulationNetwork
from rllib_models.spiking.operations import Operations
from rllib_models.spiking.settings import SpikingSettings
from rllib_models.tasks.d2d_figures import draw_spike_raster

SMALL = {"num_pairs": 3, "num_channels": 4, "max_cycles": 5}


MASK = torch.zeros(1, 1)


def set_parameters(module, **values):
    for name, value in values.items():
        getattr(module, name).data = torch.tensor([value], dtype=torch.float32)


def build_example_network(**changes):
    """One input at 0 and three steps. With d_c = d_v = V_th = 0.5:

    encoder  e0, intensity 1      1 1 1
             e1, intensity 0.607  0 1 0
    hidden   h0 gets .3 .3 .3     0 1 1    c = .3 .45 .525, v = .3 .6 .525
             h1 gets .1 .7 .1     0 1 0    c = .1 .75 .475, v = .1 .8 .475
    output   o0 gets 0 .2 .2      0 0 0    c = 0 .2 .3,     v = 0 .2 .4
             o1 gets 0 .6 .3      0 1 1    c = 0 .6 .6,     v = 0 .6 .6
    """
    settings = {"time_steps": 3, "coding": "regular", "encoder_neurons": 2, "decoder_neurons": 2}
    settings |= {"current_decay": 0.5, "voltage_decay": 0.5, "threshold": 0.5, "encoder_charge": 0}
    network = PopulationNetwork(1, 1, [2], SpikingSettings(**settings | changes))
    set_parameters(network.encoder, mu=[[0, 1]], sigma=[[1, 1]])
    set_parameters(network.layers[0], weight=[[0.3, 0], [0.05, 0.6]], bias=[0, 0.05])
    set_parameters(network.layers[1], weight=[[0.2, 0], [0.3, 0.3]], bias=[0, 0])
    set_parameters(network.decoder, weight=[[1, -1]])
    return network


def test_population_network_counts_match_worked_example():
    count = build_example_network().count_operations(torch.zeros(1, 1, 1), MASK)
    assert count.firing_rates == {"encoder": 4 / 6, "hidden 1": 3 / 6, "output": 2 / 6}
    assert count.parts == {
        "encoder": (6 + 4 + 3, 10),  # Comparisons, additions, spikes before the last step; two receptive fields.
        "synapses": (3 * 2 + 1 * 1 + 2 * 2 + 1 * 1, 0),  # e0, e1, h0, h1: spikes times non-zero weights.
        "neurons": (12, 8 + 5),  # Eight currents decay, and eight voltages less the three just reset.
        "decoder": (2, 0),
    }
    assert count.parts["neurons"].pj == pytest.approx(12 * 0.9 + 13 * 4.6)


@pytest.mark.parametrize(
    ("changes", "part", "expected"),
    [
        ({"voltage_decay": 0}, "neurons", (12, 8)),
        ({"current_decay": 0}, "neurons", (12, 7)),  # Only h1 fires before the last step.
        ({"current_decay": 0, "voltage_decay": 0}, "neurons", (12, 0)),
        ({"time_steps": 1}, "neurons", (4, 0)),
        ({"time_steps": 1}, "encoder", (2, 10)),
        ({"time_steps": 1, "encoder_charge": 0.5}, "encoder", (4, 10)),
        ({"coding": "probabilistic"}, "encoder", (6, 16)),
    ],
)
def test_counts_follow_documented_rules(changes, part, expected):
    assert build_example_network(**changes).count_operations(torch.zeros(1, 1, 1), MASK).parts[part] == expected


def test_mlp_counts_match_worked_example():
    network = MLP(2, 1, [3])
    set_parameters(network.layers[0], weight=[[1, 1], [-1, 0], [0, 1]], bias=[0, 0, 0])
    set_parameters(network.layers[1], weight=[[1, 1, 1]])
    # Input (2, 0) uses 2 weights and gives hidden (2, 0, 0). Input (2, 3) uses 4 and gives (5, 0, 3).
    count = network.count_operations(torch.tensor([[[2.0, 2], [0, 3]]]), MASK)
    assert count.parts == {"synapses": (0, (2 + 1 + 4 + 2) / 2), "neurons": (3, 0)}
    assert count.firing_rates == {"hidden 1": 0.5}


class LinearReplica(nn.Module):
    """One pair's network from `nn.Linear` layers, which NeuroBench can instrument."""

    def __init__(self, network, group):
        super().__init__()
        self.settings = getattr(network, "settings", None)
        self.layers = nn.ModuleList(nn.Linear(1, 1) for _ in network.layers)
        for copy, layer in zip(self.layers, network.layers, strict=True):
            copy.weight.data, copy.bias.data = layer.weight.data[group], layer.bias.data[group]

    def forward(self, x):
        for layer in self.layers:
            x = self.simulate_lif(layer(x)) if self.settings else layer(x).relu()
        return x

    def simulate_lif(self, inputs):
        c, v, spikes = 0, 0, [torch.zeros_like(inputs[:, 0])]
        for step in inputs.unbind(1):
            c = self.settings.current_decay * c + step
            v = self.settings.voltage_decay * v * (1 - spikes[-1]) + c
            spikes.append((v >= self.settings.threshold).to(v.dtype))
        return torch.stack(spikes[1:], dim=1)


def count_with_neurobench(network, inputs):
    """Effective ACs and MACs per row of inputs (G, F, R), as a mean over groups."""
    spiking = isinstance(network, PopulationNetwork)
    metric = SynapticOperations()
    for group, batch in enumerate(network.encoder(inputs).permute(1, 3, 0, 2) if spiking else inputs.mT):
        model = TorchModel(LinearReplica(network, group))
        model.register_hooks()
        result = metric(model, model(batch), (batch, None))
    return Operations(result["Effective_ACs"], result["Effective_MACs"])


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("form", ["per_channel", "flat"])
@pytest.mark.parametrize("kind", ["spiking", "mlp"])
def test_synaptic_counts_match_neurobench(kind, form, shared):
    """The cell and the network are so small that every pass is counted."""
    spiking = {"encoder_neurons": 3, "decoder_neurons": 3} if kind == "spiking" else {}
    task, weights = make_task_and_weights(
        SMALL, kind=kind, form=form, shared=shared, hidden=[9, 7], event_driven=False, spiking=spiking
    )
    policy = task.load_policy({name: np.where(abs(w) < 0.03, 0, w) for name, w in weights.items()})
    result = measure_energy(policy)
    features = torch.cat(
        [step.features for step in generate_actor_steps(policy, result["episodes"], result["slots"])], dim=2
    )
    with torch.no_grad():
        per_pass = count_with_neurobench(policy.actor.network, features.flatten(2))
    passes = SMALL["num_channels"] if form == "per_channel" else 1
    synapses = result["parts"]["synapses"]
    assert per_pass.pj > 0
    assert [synapses["accumulates"], synapses["multiply_accumulates"]] == pytest.approx(passes * np.array(per_pass))
    assert result["synaptic_pj"] == pytest.approx(passes * per_pass.pj)
    assert result["whole_pj"] == pytest.approx(sum(part["pj"] for part in result["parts"].values()))
    assert build_energy_table(json.loads(json.dumps(result))).rows[-1][-1] == f"{result['whole_pj']:,.0f}"


def test_sampled_count_approximates_full_count():
    policy = make_untrained_policy({"max_cycles": 10}, **POPULATION)
    result = measure_energy(policy)
    inputs = [step.features.flatten(2) for step in generate_actor_steps(policy, result["episodes"], result["slots"])]
    per_pass = np.mean([policy.actor.network.count_operations(x, MASK).parts["synapses"].pj for x in inputs])
    assert result["synaptic_pj"] == pytest.approx(policy.scenario.num_channels * per_pass, rel=0.01)


@pytest.mark.parametrize("settings", [{}, {"features": ["utility", "occupancy"], "memory": False}, POPULATION], ids=str)
def test_feature_operation_count_matches_torch_fx_graph(settings):
    actor = make_untrained_policy(SMALL, **settings).actor
    obs = torch.zeros(1, actor.obs_size, dtype=torch.float64)
    num_results = 2 if actor.settings.memory else 1
    graph = make_fx(torch.func.functionalize(lambda obs: actor.perceive(obs, None)[:num_results]))(obs).graph
    graph.eliminate_dead_code()
    expected = sum(
        max(tensor.meta["val"].numel() for tensor in [node, *node.all_input_nodes])
        for node in graph.nodes
        if {torch.Tag.pointwise, torch.Tag.reduction} & set(getattr(node.target, "tags", ()))
        and node.target is not torch.ops.aten.reciprocal.default  # torch splits c / x into (1 / x) · c.
    )
    assert count_feature_operations(actor) == expected > 0


def test_flat_actor_has_no_feature_operations():
    assert count_feature_operations(make_untrained_policy(SMALL, form="flat").actor) == 0


def test_measurement_is_deterministic_and_preserves_policy_rng():
    measured, unmeasured = make_untrained_policy(SMALL), make_untrained_policy(SMALL)
    assert measure_energy(measured) == measure_energy(measured)
    actions = [[policy(policy.make_env().reset(seed=0)[0]) for _ in range(5)] for policy in (measured, unmeasured)]
    assert actions[0] == actions[1]


def test_rollout_is_bounded_for_large_cell_and_long_episodes():
    result = measure_energy(make_untrained_policy({"num_pairs": 500, "num_channels": 500, "max_cycles": 10**9}))
    assert result["episodes"] == 1
    assert 2 <= result["slots"] < 20


@pytest.mark.parametrize(
    ("settings", "rates"),
    [({}, "Spikes per neuron"), ({"kind": "mlp"}, "non-zero activations"), ({"kind": "mlp", "hidden": []}, None)],
)
def test_evaluate_prints_the_estimate(tmp_path, capsys, settings, rates):
    run = make_untrained_run(tmp_path / "run", SMALL, **settings)
    assert main(["evaluate", str(run), "--episodes", "2"]) == 0
    out, energy = " ".join(capsys.readouterr().out.split()), measure_energy(make_untrained_policy(SMALL, **settings))
    assert "of the network alone (45 nm, 32-bit floats), without memory traffic" in out
    assert f"{energy['whole_pj']:,.0f}" in out
    assert f"features add {energy['feature_operations']:,} operations" in out
    assert rates in out if rates else "Layer" not in out


@pytest.mark.parametrize(("kind", "names"), [("spiking", {"learning", "spikes"}), ("mlp", {"learning"})])
def test_only_a_spiking_report_has_a_raster(kind, names):
    task, weights = make_task_and_weights(SMALL, kind=kind)
    metrics = dict.fromkeys(["steps", "score", "reward", "access_rate", "collision_rate"], np.ones(2))
    assert task.draw_figures(metrics, {"scores": {"policy": {}}}, task.load_policy(weights)).keys() == {
        "network",
        *names,
    }


@pytest.mark.parametrize("settings", [{}, {"form": "flat", "shared": False}, {"hidden": [], "shared": False}])
def test_the_raster_draws_every_spike_of_one_decision(settings):
    policy = make_untrained_policy(SMALL, **settings, event_driven=False)
    *_, step = generate_actor_steps(policy, 1, SMALL["max_cycles"])
    trains = policy.actor.network.compute_spike_trains(step.features[:, :, :1].flatten(2))
    drawn = [len(axes.lines[0].get_xdata()) for axes in draw_spike_raster(policy).axes]
    assert drawn == [train[:, 0].sum() for train in trains]
    assert sum(drawn) > 0

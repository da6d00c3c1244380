"""What a GPU would run, checked on the CPU. benchmarks/gpu.py checks it on a real one."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_map_only
from untrained import POPULATION, make_untrained_policy

from d2d_env.batched import BatchedD2DEnv
from rllib_models.actors.critics import ActionCritic, CentralCritic, ValueCritic
from rllib_models.actors.settings import CriticSettings
from rllib_models.learning.advantages import Moments
from rllib_models.learning.learners import ACLearner, PPOLearner
from rllib_models.learning.rollouts import Sampler
from rllib_models.learning.settings import ACSettings, PPOSettings
from rllib_models.spiking import network

PROBABILISTIC = {"event_driven": False, "spiking": {"coding": "probabilistic"}}
BATCH = {"num_envs": 4, "rollout_slots": 10, "minibatch_slots": 20, "gamma": 0.5}


def build_learner_and_rollout(algo, device="cpu", **actor_settings):
    policy = make_untrained_policy(
        {"num_channels": 5, "num_pairs": 3, "max_cycles": 6}, spike_penalty=0.1, **actor_settings
    )
    settings = ACSettings(**BATCH) if algo == "ac" else PPOSettings(**BATCH, exact=algo == "exact")
    rollout = Sampler(BatchedD2DEnv(4, mean_field=True, **dict(policy.scenario)), (0,), settings).collect_rollout(
        policy.actor, 0
    )[0]
    torch.manual_seed(0)
    critics = {"ppo": ValueCritic, "ac": ActionCritic, "exact": lambda _, settings: CentralCritic(settings)}
    critic = critics[algo](policy.actor, CriticSettings())
    model = nn.ModuleDict({"actor": policy.actor, "critic": critic}).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    if algo == "ac":
        model["target"] = copy.deepcopy(model).requires_grad_(False)
    moved = tree_map_only(torch.Tensor, lambda values: values.to(device), rollout)
    return (ACLearner if algo == "ac" else PPOLearner)(model, optimizer, settings, 0), moved


@pytest.mark.parametrize(
    "actor",
    [{}, {"shared": False, "spiking": {"coding": "probabilistic", "surrogate": "gaussian"}}],
    ids=["shared", "per_pair"],
)
def test_compiled_network_gradient_matches_the_kernel(actor, monkeypatch):
    learner, rollout = build_learner_and_rollout("ppo", **POPULATION | actor)
    moments = learner.prepare_batch(rollout, 0)
    expected = learner.compute_gradient(learner.get_minibatch(0), moments, 0.01)
    # This backend runs the traced graphs as they are. Generating code from them would take a minute.
    traced = torch.compile(
        network.PopulationNetwork.run_layer_by_layer, backend="aot_eager", fullgraph=True, dynamic=False
    )
    monkeypatch.setattr(network, "_compile_network", lambda: traced)
    monkeypatch.setattr(network, "FusedNetwork", None)
    learner.model.actor.network.compile_on_cpu = True
    assert expected.abs().median() > 1e-4
    torch.testing.assert_close(
        learner.compute_gradient(learner.get_minibatch(0), moments, 0.01), expected, atol=1e-5, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("algo", "actor"),
    [("ppo", PROBABILISTIC), ("ac", PROBABILISTIC | POPULATION), ("exact", {})],
    ids=["ppo", "ac", "exact"],
)
def test_learning_stays_on_the_device(algo, actor, monkeypatch):
    """A tensor on the meta device has no values, so reading one, or mixing it with the CPU's, raises."""
    learner, rollout = build_learner_and_rollout(algo, "meta", **actor)
    monkeypatch.setattr(
        Moments, "from_values", lambda values: Moments()
    )  # The one thing that is read, once for each rollout.
    moments = learner.prepare_batch(rollout, 0)
    assert learner.apply_gradient(learner.compute_gradient(learner.get_minibatch(1), moments, 0.01)).is_meta
    assert all(state["step"] == 1 and state["exp_avg"].is_meta for state in learner.optimizer.state.values())
    assert learner.model.actor.distribution(learner.model.actor(rollout.obs[0])).sample().is_meta

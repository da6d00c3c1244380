"""The actor, its features and its distribution."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare, logistic
from untrained import make_untrained_policy

from d2d_env import BatchedD2DEnv
from d2d_env.actions import ActionCodec
from d2d_env.observations import local_layout
from rllib_models.actors.distribution import ChannelLevel, LevelAxis
from rllib_models.actors.features import decibels

SMALL = {"num_channels": 5, "num_pairs": 4, "num_power_levels": 6}
FORMS = [{"kind": kind, "form": form} for kind in ("spiking", "mlp") for form in ("per_channel", "flat")]


def sample_observations(num_envs=8, **scenario):
    env, rng = BatchedD2DEnv(num_envs, mean_field=True, **scenario), np.random.default_rng(0)
    env.reset(0)
    return torch.from_numpy(env.step(rng.integers(env.scenario.num_actions, size=(num_envs, env.num_pairs)))[0])


def build_linear_distribution(inputs, channels, levels, silence):
    return ChannelLevel(inputs, ActionCodec(channels, levels, silence), LevelAxis(range(1, levels + 1)))


def compute_reference_probabilities(inputs, channels, levels, silence):
    count = channels + silence
    probabilities = np.exp(inputs[:count]) / np.exp(inputs[:count]).sum()
    edges = [-math.inf, *(2 * math.log(level + 0.5, levels) - 1 for level in range(1, levels)), math.inf]
    locations = np.resize(inputs[count:-1], channels)
    joint = [
        probabilities[i] * np.diff(logistic.cdf(edges, locations[i], math.exp(-inputs[-1]))) for i in range(channels)
    ]
    return np.concatenate([*joint, probabilities[channels:]])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.sampled_from([1, 2, 7, 900]), st.booleans(), st.booleans(), st.integers(0, 99))
def test_distribution_matches_scipy(channels, levels, silence, per_channel, seed):
    inputs = np.random.default_rng(seed).normal(size=(2, channels + silence + (channels if per_channel else 1) + 1))
    expected, other = (compute_reference_probabilities(row, channels, levels, silence) for row in inputs)
    first, second = (build_linear_distribution(torch.tensor(row), channels, levels, silence) for row in inputs)
    assert first.compute_flat_log_probs().exp().numpy() == pytest.approx(expected, abs=1e-12)
    repeated = build_linear_distribution(torch.tensor(inputs[0]).expand(len(expected), -1), channels, levels, silence)
    assert repeated.logp(torch.arange(len(expected))).exp().numpy() == pytest.approx(expected, abs=1e-12)
    if min(expected.min(), other.min()) > 1e-9:
        assert first.kl(second).item() == pytest.approx((expected * np.log(expected / other)).sum(), abs=1e-6)


def test_samples_follow_the_distribution():
    inputs = np.array([0.3, -0.5, 0.8, 0.1, -0.6, 0.2, 0.7, 0.9])
    draws = build_linear_distribution(torch.tensor(inputs).expand(50_000, -1), 3, 5, True).sample(
        torch.Generator().manual_seed(0)
    )
    assert chisquare(np.bincount(draws), 50_000 * compute_reference_probabilities(inputs, 3, 5, True)).pvalue > 0.001


def test_location_maps_to_nearest_power_for_nonuniform_levels():
    actor = make_untrained_policy({"num_channels": 1, "power_levels": [0, 3, 20, 30], "allow_silence": False}).actor
    inputs = torch.tensor([[0, 2 * power_dbm / 30 - 1, 0] for power_dbm in (-5, 0, 3, 15, 20, 30, 40)])
    assert actor.distribution(inputs).mode().tolist() == [0, 0, 1, 1, 2, 3, 3]


def test_gradients_stay_finite_far_in_the_tails():
    inputs = torch.tensor([[0.0, 30.0, 5.0]] * 3, requires_grad=True)
    build_linear_distribution(inputs, 1, 900, False).logp(torch.tensor([0, 450, 899])).sum().backward()
    assert inputs.grad.isfinite().all()


def test_output_size_is_independent_of_level_count():
    sizes = [
        make_untrained_policy({"num_power_levels": levels}).actor(sample_observations(1, num_power_levels=levels)).shape
        for levels in (30, 900)
    ]
    assert sizes == [(1, 10, 62)] * 2


def test_decibel_features_recover_the_cus_snr_and_the_neighbours():
    env = BatchedD2DEnv(200, mean_field=True, fading=False, max_sinr_db=120, **SMALL)
    env.reset(0)
    obs = env.step(np.tile([0 * 6 + 3, 1 * 6, 1 * 6, 2 * 6], (200, 1)))[0]
    actor = make_untrained_policy(SMALL | {"max_sinr_db": 120}, features="decibels").actor
    features = dict(
        zip(decibels.NAMES, actor.compute_features(torch.from_numpy(obs))[0].reshape(-1, 200, 4, 5), strict=True)
    )
    assert features["occupancy"][0, 0].tolist() == [-1, 1, 0.5, -1, -1]
    assert features["is_previous_channel"][0, 0].tolist() == [1, -1, -1, -1, -1]
    assert features["sinr_deficit"][:, 1, 1].median() == 1.5  # It collided.
    assert features["sinr_deficit"][:, 0, 0].median() == pytest.approx(-1, abs=1e-4)
    snr_db = 10 * np.log10(env.gains().cu_to_bs[:, 0]) + 25 + 104
    is_unclipped = obs[:, 0, local_layout(env.scenario)["cu_sinr"].start] > -1
    expected = ((snr_db / 30 - 0.75) * 2.5).clip(-1.5, 1.5)
    assert features["cu_snr"][is_unclipped, 0, 0].numpy() == pytest.approx(expected[is_unclipped], abs=1e-3)


@pytest.mark.parametrize("kind", ["spiking", "mlp"])
def test_per_channel_actor_is_permutation_equivariant(kind):
    policy, obs = make_untrained_policy(SMALL, kind=kind), sample_observations(**SMALL)
    order, layout, shuffled = torch.tensor([3, 0, 4, 1, 2]), local_layout(policy.scenario), obs.clone()
    for start in *(layout[name].start for name in ("cu_inr", "cu_sinr", "last_channel")), layout["collision"].stop:
        shuffled[..., start : start + 5] = obs[..., start + order]
    logits = policy.actor(obs)[..., :5]
    assert logits.std(dim=-1).min() > 0
    torch.testing.assert_close(policy.actor(shuffled)[..., :5], logits[..., order], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("form", ["per_channel", "flat"])
def test_outputs_depend_only_on_spikes(form):
    actor = make_untrained_policy(SMALL, form=form, event_driven=False).actor
    actor.network.layers[0].weight.data.zero_()
    outputs = actor(sample_observations(**SMALL)).flatten(0, 1)
    assert (outputs == outputs[0]).all()


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_unshared_gradient_reaches_only_the_pairs_network(form):
    actor = make_untrained_policy(SMALL, shared=False, **form).actor
    actor(sample_observations(**SMALL))[:, 2].sum().backward()
    for parameter in actor.network.parameters():
        assert (parameter.grad.flatten(1).abs().sum(dim=1) > 0).tolist() == [False, False, True, False]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_actor_runs_on_the_device_of_its_parameters(form):
    device = "cuda" if torch.cuda.is_available() else "meta"
    actor = make_untrained_policy(SMALL, **form).actor.to(device)
    distribution = actor.distribution(actor(sample_observations(**SMALL).to(device)))
    distribution.logp(distribution.sample()).sum().backward()
    assert {parameter.grad.device.type for parameter in actor.network.parameters()} == {device}

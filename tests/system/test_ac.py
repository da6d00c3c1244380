"""The actor-critic against sums over every action, and all of the paper's algorithms on a small cell."""

import itertools

import numpy as np
import pytest
import torch
from tiny_runs import build_tiny_task, measure_lead, measure_lead_over_random, open_algorithm, train_task

from rllib_models.learning.advantages import Moments
from rllib_models.training.config import build_task, find_config, read_with_changes


def get_q_value(critic, table, action, levels):
    """Look up one action's value by a linear search over the bins of power levels."""
    channel, index = divmod(action, levels)
    return table[:, :, channel, sum(start <= index for start in critic.starts.tolist()) - 1]


@pytest.mark.parametrize(("form", "preset"), [("per_channel", "default"), ("flat", "default"), ("flat", "paper")])
def test_the_update_follows_equations_21_to_23(form, preset):
    changes = {"algo": "ac", "mean_field": True, "actor.form": form, "env.preset": preset, "env.num_power_levels": 12}
    with open_algorithm(changes | {"ac.gamma": 0.9, "ac.num_envs": 2}) as algorithm:
        algorithm.train()  # Now the targets differ from the online networks.
        learner = algorithm.env_runner.learner
    model, scenario, batch = learner.model, learner.model.actor.scenario, learner.replay.sample(40)
    actor, critic, groups = model.actor, model.critic, model.actor.groups
    obs, next_obs = batch["obs"], batch["new_obs"]
    actions, rewards = (batch[key].reshape(-1, groups) for key in ("actions", "rewards"))

    # The mean action of the current slot, from the actions of the two other pairs.
    mean = torch.zeros(len(obs), 3, sum(scenario.codec.factors))
    for row, pair, other in np.ndindex(len(obs), 3, 3):
        channel, index = divmod(batch["actions"][row, other].item(), 12)
        mean[row, pair, [channel, scenario.codec.factors[0] + index]] += (other != pair) / 2
    mean = actor.reshape_to_groups(mean)

    def compute_logp(network, observations, action):
        inputs = network(observations).reshape(*actions.shape, -1)
        return actor.distribution(inputs).logp(torch.full_like(actions, action))

    all_actions = range(scenario.num_actions)
    table, next_table = (
        critic(actor.compute_features(obs), mean),
        model.target.critic(actor.compute_features(next_obs), mean),
    )
    value = sum(
        compute_logp(model.target.actor, next_obs, a).exp() * get_q_value(critic, next_table, a, 12)
        for a in all_actions
    )
    taken = sum((actions == a) * get_q_value(critic, table, a, 12) for a in all_actions)
    critic_loss = ((rewards + 0.9 * value - taken) ** 2).mean()
    logs = [compute_logp(actor, obs, a) for a in all_actions]
    actor_loss = -sum(
        log * (log.exp() * get_q_value(critic, table, a, 12)).detach() for a, log in enumerate(logs)
    ).mean()
    if actor.per_channel:  # This keeps the powers on their axis.
        actor_loss = actor_loss + actor.distribution(actor(obs)).compute_overshoot_cost()

    parameters = [*actor.network.parameters(), *critic.parameters()]
    loss, value_loss, *_ = learner.compute_loss(batch, Moments(), entropy_bonus=0)
    assert value_loss.item() == pytest.approx(critic_loss.item(), rel=1e-4)
    actual, expected = (torch.autograd.grad(total, parameters) for total in (loss, critic_loss + actor_loss))
    assert all(grad.abs().max() > 1e-5 for grad in expected)
    torch.testing.assert_close(actual, expected, atol=2e-6, rtol=1e-3)


def test_the_targets_move_by_tau_after_each_update():
    with open_algorithm({"algo": "ac", "ac.updates": 1, "ac.tau": 0.25}) as algorithm:
        model = algorithm.get_policy().model
        before = {name: value.clone() for name, value in model.target.state_dict().items()}
        algorithm.train()
    online = model.state_dict()
    assert not torch.equal(online["actor.network.decoder.weight"], before["actor.network.decoder.weight"])
    for name, value in model.target.state_dict().items():
        torch.testing.assert_close(value, 0.25 * online[name] + 0.75 * before[name])


@pytest.mark.parametrize(
    ("algo", "kind", "mean_field"), list(itertools.product(["ppo", "ac"], ["spiking", "mlp"], [0, 1]))
)
def test_each_online_learner_learns_a_small_cell(tmp_path, algo, kind, mean_field):
    changes = {"algo": algo, "actor.kind": kind, "mean_field": bool(mean_field), "steps": 2500, f"{algo}.lr": 2e-3}
    changes |= {"env.num_channels": 6, "env.num_pairs": 3, "env.num_power_levels": 8, "env.topology_seed": 1}
    task = build_task(read_with_changes(find_config("paper"), changes))
    assert measure_lead_over_random(train_task(tmp_path, task).load()[1], "access_rate") > 0.2


@pytest.mark.parametrize("seed", range(3))
def test_the_shared_per_channel_actor_critic_learns(tmp_path, seed):
    task = build_tiny_task({"algo": "ac", "mean_field": True, "steps": 18_000, "seed": seed})
    policy = train_task(tmp_path, task).load()[1]
    assert measure_lead_over_random(policy) > 0.4
    assert measure_lead("keep", policy) > -0.2

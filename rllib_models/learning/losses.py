"""The losses of PPO and of the actor-critic. A row of a minibatch is one slot of one cell, with its J pairs.

Each loss is a mean over the rows, so the mean of several runners' gradients is the gradient of all their rows.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rllib_models.actors.actor import Actor
from rllib_models.actors.critics import ActionCritic
from rllib_models.learning.expected_reward import compute_expected_reward
from rllib_models.learning.settings import PPOSettings

Minibatch = Mapping[str, Tensor]


class ACLoss(NamedTuple):
    """The total loss, and the diagnostics that are logged with it."""

    loss: Tensor
    value_loss: Tensor
    explained_variance: Tensor
    entropy: Tensor
    policy_loss: Tensor


class PPOLoss(NamedTuple):
    """The total loss, and the diagnostics that are logged with it."""

    loss: Tensor
    value_loss: Tensor
    explained_variance: Tensor
    entropy: Tensor
    policy_loss: Tensor
    approx_kl: Tensor  # The estimator mean(r − 1 − log r) of KL(old ‖ new), for the probability ratio r.
    clipfrac: Tensor  # The fraction of ratios outside 1 ± clip.


def compute_ppo_loss(
    actor: Actor, critic: nn.Module, rows: Minibatch, settings: PPOSettings, entropy_bonus: float
) -> PPOLoss:
    """Compute the clipped objective of Schulman et al. (2017), their equation 9.

    With `settings.exact`, the slot's own reward is differentiated as an expectation, and the advantages hold only the
    effect of the channel choice on later slots.
    """
    actions, advantages, targets = rows["actions"], rows["advantages"], rows["value_targets"]
    inputs = actor.compute_logits(rows["features"], rows.get("state"), rows.get("continuation_mask"))
    policy = actor.distribution(inputs.reshape(*actions.shape, -1))
    log_ratio = (policy.compute_channel_logp(actions) if settings.exact else policy.logp(actions)) - rows["logp"]
    ratio, entropy = log_ratio.exp(), policy.entropy()
    clipped_ratio = ratio.clamp(1 - settings.clip, 1 + settings.clip)
    objective = torch.min(advantages * ratio, advantages * clipped_ratio)
    if settings.exact:
        cost = compute_collision_cost(actor, settings)
        expectation = compute_expected_reward(policy, rows["action_values"], rows["bin_starts"], rows["active"], cost)
        objective = objective + expectation.reward
    error = critic(rows["critic_inputs" if settings.exact else "features"]).reshape(targets.shape) - targets
    squared_error = error.square()
    total = (-objective + settings.value_weight * squared_error - entropy_bonus * entropy).mean()
    total = total + actor.compute_penalty(policy)
    with torch.no_grad():
        return PPOLoss(
            loss=total,
            value_loss=squared_error.mean(),
            explained_variance=_compute_explained_variance(error, targets),
            entropy=entropy.mean(),
            policy_loss=-objective.mean(),
            approx_kl=(ratio - 1 - log_ratio).mean(),
            clipfrac=(ratio != clipped_ratio).mean(dtype=ratio.dtype),
        )


def compute_collision_cost(actor: Actor, settings: PPOSettings) -> float | None:
    """Compute the scaled cost of a collision. None where pairs share channels."""
    cost = settings.collision_weight * actor.scenario.collision_penalty * (settings.reward_scale or 1)
    return None if actor.scenario.pairs_interfere else cost


def compute_ac_loss(
    actor: Actor, critic: ActionCritic, target: Any, rows: Minibatch, gamma: float, entropy_bonus: float
) -> ACLoss:
    """Compute equations 22 and 23 of Ye et al. `target` has the target networks of `actor` and `critic`."""
    actions, rewards = (rows[key].reshape(-1, actor.groups) for key in ("actions", "rewards"))
    # The mean action of this slot is the one that the next observation ends with.
    mean_action = actor.reshape_to_groups(rows["new_obs"])[..., actor.obs_size - critic.mean_size :]
    with torch.no_grad():
        next_features = actor.compute_features(rows["new_obs"])
        next_policy = actor.distribution(target.actor.compute_logits(next_features))
        next_q_values = target.critic(next_features, mean_action)
        next_value = critic.compute_expected_value(next_q_values, next_policy)  # Equation 21.
    features = actor.compute_features(rows["obs"])
    policy = actor.distribution(actor.compute_logits(features).reshape(*actions.shape, -1))
    q_values = critic(features, mean_action)
    targets = rewards + gamma * next_value
    error = targets - critic.gather_action_values(q_values, actions)
    critic_loss, entropy = error.square().mean(), policy.entropy().mean()  # Equation 22.
    # Equation 23, summed over the actions where the paper draws one: the same gradient without the noise.
    actor_loss = -critic.compute_expected_value(q_values.detach(), policy).mean()
    total = critic_loss + actor_loss - entropy_bonus * entropy + actor.compute_penalty(policy)
    return ACLoss(total, critic_loss, _compute_explained_variance(error, targets), entropy, actor_loss)


@torch.no_grad()
def _compute_explained_variance(error: Tensor, targets: Tensor) -> Tensor:
    """Compute the fraction of the targets' variance over the rows that the critic explains, clipped at −1."""
    unexplained = error.var(dim=0, correction=0) / (targets.var(dim=0, correction=0) + 1e-6)
    return (1 - unexplained).clamp(min=-1).mean()

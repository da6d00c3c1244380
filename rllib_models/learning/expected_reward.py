"""A slot's expected objective as a differentiable function of the policy, and the centralised critic's inputs."""

from typing import NamedTuple

import torch
from torch import Tensor

from rllib_models.actors.distribution import ChannelLevel

_MIN_PROBABILITY = 1e-5  # That a pair avoids a channel. It keeps the logarithm finite.


class PolicyExpectation(NamedTuple):
    """Expectations under the policy, for pairs (..., J)."""

    reward: Tensor  # Its sum over the pairs has the gradient of the expected objective minus collision costs.
    transmit_probs: Tensor  # (..., J, I) the probability of using each channel without a collision
    free_probs: Tensor | float  # (..., J, I) the probability that no other pair chooses the channel


def compute_expected_reward(
    policy: ChannelLevel, values: Tensor, starts: Tensor, active: Tensor, collision_cost: float | None
) -> PolicyExpectation:
    """Compute each pair's expected reward.

    Under the collision rule it is exact over all pairs' actions: Σ π_ji · w_ji · Π_k≠j (1 − π_ki). Under sharing it is
    exact over the pair's own action, given the others' sampled ones.

    `values` (bins, ..., J, I) are the action values, and `starts` each bin's first level. `active` (..., J) is 0 for a
    pair that is off air. `collision_cost` is None under sharing.
    """
    probs = policy.channel_probs[..., : policy.channels] * active[..., None]
    channel_values = policy.compute_level_expectation(values, starts)
    if collision_cost is None:
        return PolicyExpectation((probs * channel_values).sum(dim=-1), probs, 1.0)
    log_avoid_probs = (1 - probs).clamp(min=_MIN_PROBABILITY).log()
    free_probs = (log_avoid_probs.sum(dim=-2, keepdim=True) - log_avoid_probs).exp()
    transmit_probs = probs * free_probs
    reward = (transmit_probs * (channel_values + collision_cost) - collision_cost * probs).sum(dim=-1)
    return PolicyExpectation(reward, transmit_probs, free_probs)


def compute_opportunity_cost(expectation: PolicyExpectation, values: Tensor, active: Tensor) -> Tensor:
    """Compute each channel's opportunity cost (..., J, I): the most that another pair would gain by moving to it.

    Under the collision rule, a pair that keeps a channel denies it to the others in later slots. Crediting the pair
    with their later rewards estimates the same cost, but with so much variance that it learns far less.
    """
    best = values.amax(dim=0).clamp_(min=0) * active[..., None]
    improvement = (best - (expectation.transmit_probs * best).sum(dim=-1, keepdim=True)).clamp_(min=0)
    largest = improvement.amax(dim=-2, keepdim=True)
    is_largest = improvement == largest
    return torch.where(is_largest, (improvement * ~is_largest).amax(dim=-2, keepdim=True), largest)


def compute_critic_inputs(
    expectation: PolicyExpectation, values: Tensor, discounts: Tensor, use_future: bool
) -> Tensor:
    """Compute the centralised critic's inputs (T, B, J, 18): nine statistics of each pair, and their means in its env.

    `discounts` (T, T) weights each slot's later slots. If `use_future`, their true action values are used, which is
    unbiased only if they do not depend on this slot's actions.
    """
    best, horizon = values.amax(dim=0).clamp_(min=0), discounts.sum(dim=1)[:, None, None]
    future_best = (discounts @ best.flatten(1)).view_as(best) if use_future else best * horizon[..., None]
    next_best = best.roll(-1, dims=0) if use_future else best
    scale, (reward, transmit_probs, free_probs) = 1 / horizon.max().clamp(min=1), expectation
    statistics = [
        reward * horizon * scale,
        (transmit_probs * future_best).sum(dim=-1) * scale,
        (transmit_probs * next_best).sum(dim=-1) * horizon * scale,
        (free_probs * future_best).amax(dim=-1) * scale,
        (free_probs * next_best).amax(dim=-1) * horizon * scale,
        future_best.amax(dim=-1) * scale,
        future_best.mean(dim=-1) * scale,
        transmit_probs.sum(dim=-1),
        (horizon * scale).expand_as(reward),
    ]
    stacked = torch.stack(statistics, dim=-1)
    return torch.cat([stacked, stacked.mean(dim=2, keepdim=True).expand_as(stacked)], dim=-1)

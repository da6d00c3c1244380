"""Generalised advantage estimation, and standardisation of advantages across runners."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_MIN_STD = 1e-4  # As in RLlib. It keeps equal advantages from being amplified into noise.


def compute_gae(
    rewards: Tensor, values: Tensor, last_values: Mapping[int, Tensor], gamma: float, gae_lambda: float
) -> tuple[Tensor, Tensor]:
    """Compute GAE and the value targets, each of shape (T, B, J).

    `last_values[t]` is the bootstrap value after a slot t that ends an episode or the rollout. Episodes only truncate.
    """
    estimates = torch.empty_like(values)
    for t in reversed(range(len(values))):
        if t in last_values:
            estimates[t] = rewards[t] + gamma * last_values[t] - values[t]
        else:
            estimates[t] = rewards[t] + gamma * values[t + 1] - values[t] + gamma * gae_lambda * estimates[t + 1]
    return estimates, estimates + values


def compute_discounts(continuation_mask: Tensor, gamma: float) -> Tensor:
    """Compute the (T, T) matrix of γ^(u − t) for each slot u after slot t in the same episode, and otherwise 0."""
    slots = torch.arange(len(continuation_mask), device=continuation_mask.device)
    episode = (1 - continuation_mask).cumsum(dim=0)
    lag = slots - slots[:, None]
    weights = (float(gamma) ** lag.clamp(min=0)) * (lag > 0) * (episode == episode[:, None])
    return weights * (weights > 1e-9)  # Denormal numbers are slow.


def compute_future_gae(
    rewards: Tensor, values: Tensor, continuation_mask: Tensor, gamma: float, gae_lambda: float
) -> Tensor:
    """Compute GAE over future rewards only. `values` is the critic's estimate of those, shape (T, B, J).

    `rewards` are expectations. The sum ends with the episode or the rollout, whose horizon is an input of the critic.
    """
    next_continues = continuation_mask.roll(-1)[:, None, None]
    errors = gamma * next_continues * (rewards + values).roll(-1, dims=0)
    errors[-1] = 0
    errors -= values
    return errors + (compute_discounts(continuation_mask, gamma * gae_lambda) @ errors.flatten(1)).view_as(errors)


class Moments(NamedTuple):
    """The mean and the variance of some values."""

    mean: float = 0.0
    variance: float = 1.0

    @classmethod
    def from_values(cls, values: Tensor) -> Moments:
        flat = values.cpu().numpy().ravel()
        return cls(float(flat.mean()), float(flat.var()))

    @classmethod
    def pool_parts(cls, parts: Sequence[Moments]) -> Moments:
        """Compute the moments of the union of equally sized parts."""
        means, variances = np.transpose(parts)
        return cls(float(means.mean()), float(variances.mean() + means.var()))

    def standardise_values(self, values: Tensor) -> Tensor:
        return (values - self.mean) / max(_MIN_STD, math.sqrt(self.variance))

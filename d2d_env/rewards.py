"""Rewards: functions from a slot and its scenario to one number per pair, shape (B, J), in bit/s/Hz."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numba.extending import register_jitable

from d2d_env.core.jit import tiny_kernel
from d2d_env.core.plugins import resolve_plugin, validate_result
from d2d_env.radio.slot import COLLISION, CONTRIBUTION, Slot

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario

Reward = Callable[[Slot, Any], np.ndarray]


@tiny_kernel
def _subtract_collision_penalty(pairs: np.ndarray, penalty: float, out: np.ndarray) -> None:
    for b, j in np.ndindex(out.shape):
        out[b, j] = pairs[CONTRIBUTION, b, j] - penalty * pairs[COLLISION, b, j]


def compute_marginal_reward(slot: Slot, scenario: Scenario) -> np.ndarray:
    """Return the pair's rate if it succeeds, minus the rate that it costs others, minus the collision penalty."""
    rewards = np.empty(slot.pairs.shape[1:])
    _subtract_collision_penalty(slot.pairs, scenario.collision_penalty, rewards)
    return rewards


def compute_paper_reward(slot: Slot, scenario: Scenario) -> np.ndarray:
    """Return equation 6: the rates of all CUs plus the pair's own if it succeeds, and −ε otherwise."""
    return np.where(slot.success, slot.cu_rate[:, None] + slot.rate, -scenario.failure_penalty)


@register_jitable
def _compute_bit_reward(backlog_bits: Any, age: Any, base_per_bit: float, delay_penalty: float) -> Any:
    return base_per_bit + delay_penalty * age / (backlog_bits + (backlog_bits == 0))


def compute_reward_per_bit(backlog_bits: Any, age: Any, scenario: Scenario) -> Any:
    """Return the `queue` reward of each bit that a pair delivers, given `Queues.bits` and `Queues.age`."""
    base_per_bit = scenario.delivery_reward / scenario.reward_unit_bits
    return _compute_bit_reward(backlog_bits, age, base_per_bit, scenario.delay_penalty)


@tiny_kernel
def _add_queue_terms(
    rate: np.ndarray, queue_state: tuple, base_per_bit: float, delay_penalty: float, out: np.ndarray
) -> None:
    delivered_bits, backlog_bits, age = queue_state
    for n in range(len(out)):
        earned = _compute_bit_reward(backlog_bits[n], age[n], base_per_bit, delay_penalty) * delivered_bits[n]
        out[n] += earned - delay_penalty * age[n] - rate[n]


def compute_queue_reward(slot: Slot, scenario: Scenario) -> np.ndarray:
    """Return the marginal reward with the pair's rate replaced by a reward per delivered bit, minus a delay penalty.

    The penalty is `delay_penalty` × the oldest packet's age × the fraction of the queue that remains. The reward
    for a bit never grows with its wait, so a pair gains nothing by delaying packets.
    """
    rewards, traffic = compute_marginal_reward(slot, scenario), slot.traffic
    queue_state = traffic.delivered_bits.ravel(), traffic.backlog_bits.ravel(), traffic.age.ravel()
    base_per_bit = scenario.delivery_reward / scenario.reward_unit_bits
    _add_queue_terms(slot.rate.ravel(), queue_state, base_per_bit, scenario.delay_penalty, rewards.ravel())
    return rewards


REWARDS: dict[str, Reward] = {
    "marginal": compute_marginal_reward,
    "paper": compute_paper_reward,
    "queue": compute_queue_reward,
}


def _call_user_reward(function: Reward, slot: Slot, scenario: Scenario) -> np.ndarray:
    """Pass a copy of the slot, because the function may modify it."""
    return validate_result("reward", function(slot.copy(), scenario), slot.rate.shape, np.float64)


def build_reward(scenario: Scenario) -> Reward:
    return resolve_plugin(scenario.reward, REWARDS, _call_user_reward)

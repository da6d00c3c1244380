"""Access rules. A user's rule is a function (channel, power, radio) -> (B, J), true for each pair that it blocks.

`channel` is I for a silent pair, and `power` is a fraction of the maximum. A blocked pair counts as a collision.
The built-in rules take level indices instead of powers, and write to an output array.
"""

from typing import Any

import numpy as np
from numpy import uint64

from d2d_env.core.jit import tiny_kernel
from d2d_env.core.plugins import Function, resolve_plugin, validate_result


@tiny_kernel
def _mark_shared_channels(channel: np.ndarray, num_channels: int, blocked: np.ndarray) -> None:
    pair_count = np.zeros(num_channels + 1, np.int64)
    for b in range(len(channel)):
        for j in range(channel.shape[1]):
            pair_count[uint64(channel[b, j])] += 1
        for j in range(channel.shape[1]):
            blocked[b, j] = pair_count[uint64(channel[b, j])] > 1
        for j in range(channel.shape[1]):
            pair_count[uint64(channel[b, j])] = 0


def block_collisions(channel: np.ndarray, level: np.ndarray, radio: Any, blocked: np.ndarray) -> None:
    """Block every pair that shares its channel with another pair. This is the paper's rule."""
    _mark_shared_channels(channel, radio.num_channels, blocked)


def block_none(channel: np.ndarray, level: np.ndarray, radio: Any, blocked: np.ndarray) -> None:
    blocked.fill(False)


def _call_user_rule(
    function: Function, channel: np.ndarray, level: np.ndarray, radio: Any, blocked: np.ndarray
) -> None:
    power = radio.scenario.level_shares[level] * (channel < radio.num_channels)
    blocked[:] = validate_result("access", function(channel.copy(), power, radio), channel.shape, np.float64) != 0


def build_rule(access: str | Function) -> Function:
    return resolve_plugin(access, {"collision": block_collisions, "sharing": block_none}, _call_user_rule)

"""Conversion between flat actions and (channel, level index)."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete, Space

_INT64 = np.dtype(np.int64)


class ActionCodec(NamedTuple):
    """A flat action is channel · L + level index, and I · L is silence: channel I.

    `encode` and `decode` take NumPy arrays or torch tensors.
    """

    num_channels: int
    num_levels: int
    allow_silence: bool

    @property
    def silent(self) -> int:
        """The flat action for silence."""
        return self.num_channels * self.num_levels

    @property
    def num_actions(self) -> int:
        """The number of flat actions of a pair."""
        return self.silent + self.allow_silence

    @property
    def factors(self) -> tuple[int, int]:
        """The sizes of (channel, level index)."""
        return self.num_channels + self.allow_silence, self.num_levels

    def encode(self, channel: Any, level: Any) -> Any:
        """Return flat actions. The level of a silent pair is ignored."""
        return (channel * self.num_levels + level).clip(None, self.silent)

    def decode(self, flat: Any) -> tuple[Any, Any]:
        """Return the channels and level indices of flat actions."""
        return flat // self.num_levels, flat % self.num_levels


def format_pair_name(env: int, pair: int, num_envs: int) -> str:
    """Name a pair in an error message."""
    return f"pair_{pair}" + (f" in env {env}" if num_envs > 1 else "")


def make_action_space(scenario: Any) -> Space:
    """Return one pair's action space."""
    codec = scenario.codec
    return Discrete(codec.num_actions) if scenario.action_mode == "flat" else MultiDiscrete(list(codec.factors))


def flat_actions(scenario: Any, actions: Any) -> np.ndarray:
    """Convert actions in the scenario's `action_mode` to flat actions.

    Args:
        scenario: The `Scenario`.
        actions: Integers, shape (B, J) if flat or (B, J, 2) if factored. Only factored ones are checked for range.

    Returns:
        Flat int64 actions, shape (B, J).
    """
    array = np.asarray(actions)
    if array.dtype is not _INT64 or not array.flags.carray:
        if array.dtype.kind not in "iu":
            raise ValueError(f"actions must be integers, not {array.dtype}")
        array = np.array(array, np.int64, order="C")
    if scenario.action_mode == "flat":
        return array
    codec = scenario.codec
    num_channels, num_levels = codec.factors
    if array.ndim != 3 or array.shape[2] != 2:
        raise ValueError(f"factored actions must have shape (num_envs, num_pairs, 2), not {array.shape}")
    out_of_range = (array < 0) | (array >= (num_channels, num_levels))
    if out_of_range.any():
        env, pair, _ = np.argwhere(out_of_range)[0]
        limits = f"channels 0..{num_channels - 1} and level indices 0..{num_levels - 1}"
        name = format_pair_name(env, pair, len(array))
        raise ValueError(f"action {array[env, pair].tolist()} of {name} is outside {limits}")
    return codec.encode(array[..., 0], array[..., 1])

"""Random streams, one per env of a batch. An env's numbers never depend on the other envs."""

from collections.abc import Iterable
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np

from d2d_env.core.fastmath import derive_child_keys, draw_normals, draw_uniforms


def derive_keys(seed: Any, num_keys: int) -> np.ndarray:
    """Return the keys of `num_keys` independent streams, from `seed` or, for None, from fresh entropy."""
    if seed is not None and (not isinstance(seed, Integral) or seed < 0):
        raise ValueError(f"a seed must be a non-negative integer, not {seed!r}")
    return np.random.SeedSequence(None if seed is None else int(seed)).generate_state(num_keys, np.uint64)


class Draws:
    """Random numbers for B envs, each from its own seed. Every call returns new numbers.

    Args:
        keys: The key of each env, shape (B,).
        streams: The indices of the child streams that successive calls use. Default: 0, 1, 2, ...
    """

    def __init__(self, keys: np.ndarray, streams: Iterable[int] | None = None) -> None:
        self._keys, self._streams = keys, count() if streams is None else iter(streams)

    def uniform(self, size: int) -> np.ndarray:
        """Return uniform numbers in (0, 1], shape (B, size)."""
        return draw_uniforms(self._take_next_keys(), size)

    def normal(self, size: int) -> np.ndarray:
        """Return standard normal numbers, shape (B, size)."""
        return draw_normals(self._take_next_keys(), size)

    def spawn_child(self) -> Draws:
        """Return an independent `Draws`, for a loop whose iteration count must not shift later draws."""
        return Draws(self._take_next_keys())

    def _take_next_keys(self) -> np.ndarray:
        return derive_child_keys(self._keys, next(self._streams))

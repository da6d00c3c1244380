"""Packet arrivals. Without `traffic`, every pair has a full buffer.

A model is a function (arrivals) -> the number of packets that reach each pair before the next slot, shape (B, J).
"""

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import uint64
from scipy.special import pdtr

from d2d_env.core.fastmath import derive_child_keys, draw_bits
from d2d_env.core.jit import tiny_kernel
from d2d_env.core.plugins import Function, resolve_plugin, validate_result
from d2d_env.core.streams import Draws

if TYPE_CHECKING:
    from d2d_env.scenario import Scenario
    from d2d_env.settings.traffic import Traffic

_GUIDE_BITS = 10  # The leading bits of a draw select the start index of its search in the Poisson table.


class Arrivals:
    """The arrival state of B envs. A user's traffic function receives this object.

    Attributes:
        slot: The index of the next slot, from 0.
        shape: (B, J), the shape that the function must return.
        packets_per_slot: `traffic.packets_per_s` × `slot_s`.
        scenario: The env's settings.
        memory: A dict for the function's own state. It is empty when an episode begins.
    """

    slot: int
    shape: tuple[int, int]
    memory: dict[str, Any]

    def __init__(self, scenario: Scenario, traffic: Traffic) -> None:
        self.scenario, self.packets_per_slot = scenario, scenario.packets_per_slot
        self.max_packets = traffic.MAX_PACKETS_PER_SLOT
        self._model = resolve_plugin(traffic.model, MODELS, _call_user_model)

    def begin_episode(self, keys: np.ndarray) -> None:
        self.keys, self.memory, self.shape = keys, {}, (len(keys), self.scenario.num_pairs)

    def sample_packets(self, slot: int) -> np.ndarray:
        """Return the int64 packet counts (B, J) that arrive before `slot`. Call it for each slot in order."""
        self.slot = slot
        return self._model(self)

    def draws(self) -> Draws:
        """Return the source of this slot's random numbers."""
        return Draws(derive_child_keys(self.keys, self.slot))


@cache
def _build_poisson_table(mean: float) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the smallest count that can be drawn, the CDF from that count on, and a guide table into the CDF."""
    half_width = 9 * math.sqrt(mean) + 20  # The probability beyond it is below float64 precision.
    counts = np.arange(max(int(mean - half_width), 0), int(mean + half_width))
    cdf = np.append(pdtr(counts, mean), np.inf)
    return int(counts[0]), cdf, np.searchsorted(cdf, np.arange(2**_GUIDE_BITS) / 2**_GUIDE_BITS, "right")


@tiny_kernel
def _invert_cdf(
    keys: np.ndarray, slot: int, min_count: int, cdf: np.ndarray, guide: np.ndarray, out: np.ndarray
) -> None:
    num_pairs = out.shape[1]
    for b in range(len(out)):
        for j in range(num_pairs):
            bits = draw_bits(keys[b], slot * num_pairs + j)
            uniform, count = np.int64(bits >> uint64(11)) * 2.0**-53, guide[bits >> uint64(64 - _GUIDE_BITS)]
            while cdf[uint64(count)] <= uniform:
                count += 1
            out[b, j] = min_count + count


def sample_poisson(arrivals: Arrivals) -> np.ndarray:
    """Sample independent arrivals at a mean rate of `packets_per_s`."""
    packets = np.empty(arrivals.shape, np.int64)
    _invert_cdf(arrivals.keys, arrivals.slot, *_build_poisson_table(arrivals.packets_per_slot), packets)
    return packets


def sample_periodic(arrivals: Arrivals) -> np.ndarray:
    """Sample evenly spaced arrivals, with a random phase for each pair and episode."""
    memory = arrivals.memory
    if arrivals.slot == 0:
        memory["phase"], memory["total"] = 1 - arrivals.draws().uniform(arrivals.shape[1]), 0
    previous_total = memory["total"]
    memory["total"] = (memory["phase"] + (arrivals.slot + 1) * arrivals.packets_per_slot).astype(np.int64)
    return memory["total"] - previous_total


def sample_payload(arrivals: Arrivals) -> np.ndarray:
    """Return one packet per pair in the first slot, and none afterwards."""
    return np.full(arrivals.shape, arrivals.slot == 0, np.int64)


def _call_user_model(function: Function, arrivals: Arrivals) -> np.ndarray:
    packets = validate_result("traffic", function(arrivals), arrivals.shape, np.float64)
    if (packets % 1).any() or not 0 <= packets.min() <= packets.max() <= arrivals.max_packets:
        raise ValueError(f"the traffic function must return whole numbers of packets, 0 to {arrivals.max_packets:,}")
    return packets.astype(np.int64)


MODELS: dict[str, Callable[[Arrivals], np.ndarray]] = {
    "poisson": sample_poisson,
    "periodic": sample_periodic,
    "payload": sample_payload,
}
